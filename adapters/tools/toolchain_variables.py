"""The environment variables with which commands find the user's compilers, runtimes and caches.

Each holds a path or a version. Variables that can hold a password are left out, such as those for
proxies, package indexes and a runtime's options. So are those that make the shell or the sandbox's
own programs load code, such as BASH_ENV and LD_LIBRARY_PATH.
"""

TOOLCHAIN_VARIABLES = (
    # Python
    *("VIRTUAL_ENV", "PYTHONPATH", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_EXE"),
    *("MAMBA_ROOT_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "UV_PROJECT_ENVIRONMENT", "UV_CACHE_DIR"),
    # The JVM and Android
    *("JAVA_HOME", "CLASSPATH", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME", "GRADLE_USER_HOME"),
    *("SDKMAN_DIR", "ANDROID_HOME", "ANDROID_SDK_ROOT", "ANDROID_NDK_HOME"),
    # JavaScript
    *("NODE_PATH", "NVM_DIR", "NVM_BIN", "PNPM_HOME", "VOLTA_HOME", "BUN_INSTALL", "DENO_DIR"),
    # Go and Rust
    *("GOROOT", "GOPATH", "GOBIN", "GOCACHE", "GOMODCACHE", "GOTOOLCHAIN"),
    *("CARGO_HOME", "CARGO_TARGET_DIR", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"),
    # Ruby and .NET
    *("GEM_HOME", "GEM_PATH", "RBENV_ROOT", "RBENV_VERSION", "DOTNET_ROOT"),
    # C and C++
    *("CC", "CXX", "CPATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CUDA_HOME"),
    *("SDKROOT", "DEVELOPER_DIR"),
    # Version managers, caches and certificates
    *("ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "HOMEBREW_PREFIX"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
