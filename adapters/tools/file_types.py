"""The globs for the `type` argument of Grep, under the names that models know from ripgrep."""

_EXTENSIONS = {
    "c": "c h",
    "clojure": "clj cljc cljs",
    "cpp c++": "cpp cc cxx h hh hpp hxx inl",
    "cs csharp": "cs",
    "css": "css scss",
    "dart": "dart",
    "elixir": "ex exs eex heex",
    "erlang": "erl hrl",
    "go": "go",
    "haskell": "hs lhs",
    "html": "html htm",
    "java": "java jsp properties",
    "js javascript": "js jsx mjs cjs vue",
    "json": "json",
    "julia": "jl",
    "jupyter": "ipynb",
    "kotlin": "kt kts",
    "lua": "lua",
    "md markdown": "md markdown mdx",
    "objc": "m h",
    "ocaml": "ml mli",
    "perl": "pl pm t",
    "php": "php phtml",
    "protobuf": "proto",
    "py python": "py pyi",
    "r": "r R Rmd",
    "rst": "rst",
    "ruby": "rb rake gemspec",
    "rust": "rs",
    "scala": "scala sbt",
    "sh shell bash": "sh bash zsh ksh",
    "sql": "sql psql",
    "swift": "swift",
    "tf terraform": "tf tfvars",
    "toml": "toml",
    "ts typescript": "ts tsx mts cts",
    "txt": "txt",
    "xml": "xml xsd xsl xslt",
    "yaml": "yaml yml",
    "zig": "zig",
}

FILE_TYPES: dict[str, tuple[str, ...]] = {
    **{
        name: tuple(f"*.{extension}" for extension in extensions.split())
        for names, extensions in _EXTENSIONS.items()
        for name in names.split()
    },
    "cmake": ("CMakeLists.txt", "*.cmake"),
    "docker": ("*Dockerfile*",),
    "make": ("[Mm]akefile", "GNUmakefile", "*.mk"),
}
