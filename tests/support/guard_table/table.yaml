- name: no rules
  project: {}
  runs: |
    Read README.md
    Read $WORK/src/app.py
    Grep src
    Glob src
    Bash ls
    Bash ls -la src
    Bash ls -R
    Bash pwd
    Bash echo hello
    Bash true
    Bash cat README.md
    Bash cat *.md
    Bash cat 'docs/a b.md'
    Bash cat link
    Bash cat < README.md
    Bash head -5 README.md
    Bash tail -n 3 README.md
    Bash wc -l README.md src/*.py
    Bash grep -n content README.md
    Bash grep -rn content .
    Bash git log --since "1 week ago"
    Bash grep -r --include='*.py' content src | head -3
    Bash find . -name '*.py' -type f
    Bash ls 2>/dev/null
    Bash ls && cat README.md; wc -c notes.txt
    Bash git status
    Bash git status --short
    Bash git diff
    Bash git diff --stat HEAD~1
    Bash git log --oneline -3
    Bash git show HEAD
    Bash git branch
    Bash cd $WORK && ls
  blocked: |
    Read $HOME/private.txt
    Read ../home/private.txt
    Read out
    Write new.txt
    Edit README.md
    Bash pytest
    Bash ls ..
    Bash ls /etc
    Bash cat out
    Bash cat ../home/private.txt
    Bash cat ~/private.txt
    Bash cat < ../home/private.txt
    Bash grep -r content ..
    Bash grep -f ../home/private.txt README.md
    Bash find . -name x -delete
    Bash find . -exec true {} +
    Bash find / -maxdepth 0
    Bash echo $USER
    Bash echo "$(pwd)"
    Bash echo a > x.txt
    Bash cat README.md >> notes.txt
    Bash ls; pytest
    Bash ls | tee x.txt
    Bash ls $(pytest)
    Bash ls &
    Bash sort -o x.txt README.md
    Bash env
    Bash cd .. && ls
    Bash git -C src status
    Bash git -c core.pager=pytest log
    Bash git diff --output=x.txt
    Bash git diff --no-index README.md ../home/private.txt
    Bash git branch new
    Bash git branch -D main
    Bash git stash
    Bash cd src && git status
    Bash PATH=. ls
    Bash grep -v "^$" README.md
    Bash grep -v '^$' README.md
    Bash cd src && ls && cd .. && ls
    Bash cd nope/../src; cat ../home/private.txt
    Bash find docs ! -name 0<<<a -name -delete
    Bash ./ls
  stricter:
    The list of read-only commands is short: |
      Bash sort README.md
      Bash sed -n 1p README.md
      Bash diff README.md notes.txt
      Bash rg content
      Bash which ls
      Bash git blame README.md
      Bash git show HEAD:README.md
      Bash timeout 5 ls
    Tools stay in the workspace and away from policy files: |
      Read .claude/settings.json
      Bash cat .claude/settings.json

- name: a read-only command after cd
  project: {}
  runs: |
    Bash cd src && cat app.py

- name: denied paths
  mode: bypassPermissions
  project:
    permissions:
      deny: [Read(./.env), Read(./secrets/**), Read(*.pem), Edit(/vendor/**), Write(docs/**)]
  runs: |
    Read README.md
    Read .env.local
    Read vendor/lib.py
    Write lib/vendor/new.py
    Bash cat vendor/lib.py
    Bash cp vendor/lib.py copy.py
    Bash echo .env
    Bash grep .env notes.txt
    Bash grep -r --exclude=.env content docs
    Bash git add .env
    Bash git status
    Bash find . -name .env
    Bash cp notes.txt .env
    Bash rm -f cert.pem
    Bash cat $UNSET notes.txt
  blocked: |
    Read .env
    Read $WORK/.env
    Read src/../.env
    Read src/.env
    Read link
    Read secrets/key.txt
    Read secrets/old/key.txt
    Read src/secrets/deep.txt
    Read cert.pem
    Grep secrets
    Grep .env
    Glob secrets
    Write secrets/new.txt
    Write new.pem
    Edit .env
    Write vendor/new.py
    Edit vendor/lib.py
    Bash cat .env
    Bash cat -- .env
    Bash cat '.e'nv
    Bash cat $WORK/.env
    Bash cat $PWD/.env
    Bash cat link
    Bash cat src/.env
    Bash cat < .env
    Bash pytest < .env
    Bash ls && cat .env | head
    Bash (cat .env)
    Bash f=.env; cat $f
    Bash A=1 cat .env
    Bash env cat .env
    Bash timeout 5 cat .env
    Bash head secrets/key.txt
    Bash tail -n 1 cert.pem
    Bash wc -l cert.pem
    Bash ls secrets
    Bash find secrets
    Bash cd secrets && cat key.txt
    Bash grep content .env
    Bash grep -f .env notes.txt
    Bash grep --file=.env notes.txt
    Bash rg content .env
    Bash sed -n 1p .env
    Bash awk 1 .env
    Bash jq . .env
    Bash base64 .env
    Bash od .env
    Bash cut -c1 .env
    Bash sort .env
    Bash diff .env notes.txt
    Bash stat .env
    Bash sha256sum .env
    Bash cp .env copy
    Bash mv .env moved
    Bash git diff .env
    Bash git grep content -- .env
    Bash echo a > vendor/x
    Bash echo a | tee vendor/x
    Bash touch vendor/y
    Bash pushd vendor; touch b
    Bash mkdir vendor/z
    Bash rm -f vendor/lib.py
    Bash rm -rf vendor
    Bash cp README.md vendor/r
    Bash cp -t vendor notes.txt
    Bash mv vendor/lib.py y
    Bash sed -i s/a/a/ vendor/lib.py
    Bash rm -rf $HOME
    Bash rm -rf $WORK
  stricter:
    Deny and ask rules reach further: |
      Write docs/new.md
      Bash cat .en*
      Bash /bin/cat .env
      Bash bash -c 'cat .env'
      Bash echo $(cat .env)
      Bash for f in .env; do cat $f; done
      Bash git log .env

- name: forms of path
  mode: bypassPermissions
  user:
    permissions:
      deny: [Read(~/private.txt), Read(~/../work/nothing)]
  local:
    permissions:
      deny: [Read(/$WORK/src/app.py), Edit(vendor/), "Edit([ab].txt)", Edit(c\ d.txt), Edit(e\(1\).txt)]
  project:
    permissions:
      deny: [Read(old/key.txt), Read(docs/*), Read(/.env), Read(**/deep.txt), Read(.env.*)]
  runs: |
    Read secrets/old/key.txt
    Read src/.env
    Read README.md
    Write c.txt
  blocked: |
    Bash cat ~/private.txt
    Bash cat $HOME/private.txt
    Read src/app.py
    Write lib/vendor/new.py
    Write a.txt
    Write B.TXT
    Write c d.txt
    Write e(1).txt
    Read docs/guide.md
    Read .env
    Read src/secrets/deep.txt
    Read .env.local

- name: an exception to a denial
  project:
    permissions:
      deny: [Read(*.md), "Read(!README.md)"]
  blocked: |
    Read docs/guide.md
  stricter:
    Deny and ask rules reach further: |
      Read README.md

- name: read-only commands beside a rule on Read
  project:
    permissions:
      deny: [Read(./.env)]
      ask: [Read(./secrets/**), Bash(git branch *)]
  runs: |
    Bash ls
    Bash cat README.md
    Bash git status
    Bash cat README.md | grep content
  blocked: |
    Bash cat .env
    Read secrets/key.txt
    Bash git branch
  stricter:
    Searches ask while a rule restricts reading: |
      Bash grep -r content docs
      Bash git diff
      Bash git log --oneline
      Bash find . -name '*.py'

- name: allowed commands
  project:
    permissions:
      allow:
        - Bash(pytest *)
        - Bash(git commit *)
        - Bash(npm run test:*)
        - Bash(make)
        - Bash(python3 *)
        - Bash(curl*)
        - Bash(npx lint 2>&1)
        - Bash(npx a && npx b)
        - Bash(deploy "a b")
        - Bash(docker * | deploy *)
        - Edit(src/**)
        - Write(docs/**)
  runs: |
    Bash pytest
    Bash pytest  -q 'a b'
    Bash pytest -q 2>&1 | tail -5
    Bash pytest | grep -v x | wc -l
    Bash pytest && echo ok || true
    Bash pytest *.md
    Bash pytest -k "a$"
    Bash pytest /etc/passwd
    Bash pytest # a comment
    Bash pytest < README.md
    Bash cd $WORK && pytest -q
    Bash timeout 60 pytest
    Bash timeout -k 1 60s pytest
    Bash time pytest
    Bash nice -n 5 pytest
    Bash NO_COLOR=1 pytest
    Bash NODE_ENV=test npm run test
    Bash CI=1 pytest | head
    Bash git commit --allow-empty -m "$(cat <<'EOF'
      Add the menu

      It's `done`: 1) $(nothing) runs.
      EOF
      )"
    Bash git commit --allow-empty -F - <<'EOF'
      Add the menu
      EOF
    Bash python3 - <<'EOF'
      print(1)
      EOF
    Bash npm run test
    Bash npm run test -- --watch
    Bash make
    Bash make 2>&1
    Bash curl x
    Bash npx lint 2>&1
    Bash npx a && npx b
    Bash deploy "a b"
    Write src/new.py
    Edit src/app.py
  blocked: |
    Bash pytest; rm -f notes.txt
    Bash pytest && npx x
    Bash pytest | sh
    Bash pytest $(npx x)
    Bash pytest $(pwd)
    Bash pytest $X
    Bash pytest {a,b}
    Bash pytest &
    Bash (pytest)
    Bash ./pytest
    Bash pytests
    Bash env pytest
    Bash A=1 pytest
    Bash PYTHONPATH=. pytest
    Bash timeout 60 npx x
    Bash pytest > out.txt
    Bash pytest < ../home/private.txt
    Bash cd .. && pytest
    Bash python3 - <<EOF
      print(1)
      EOF
    Bash cat <<'EOF' | python3 -
      print(1)
      EOF
    Bash python3 -c 'a = 1
      # A comment.
      b = 2'
    Bash npm run test:unit
    Bash npm run testing
    Bash make all
    Bash docker x | deploy y
    Write lib/src/new.py
    Write docs/new.md
    Write new.txt
  stricter:
    Commands that write need a rule: |
      Bash pytest > src/out.txt
    Few wrappers are seen through: |
      Bash nohup pytest
      Bash command pytest
      Bash echo a | xargs pytest

- name: allowed file commands
  project:
    permissions:
      allow:
        - Bash(cat *)
        - Bash(rm *)
        - Bash(find *)
        - Bash(cp *)
        - Bash(touch *)
        - Bash(cd *)
        - Bash(git *)
        - Bash(awk *)
        - Bash(jq *)
        - Bash(eval *)
        - Bash(source *)
        - Bash(sudo *)
        - Bash(export *)
        - Bash(> *)
        - Edit(*.txt)
        - Edit(./a.py)
        - Edit(/$WORK/docs/**)
        - Edit(//tmp/elsewhere/**)
        - Edit(.vscode/**)
        - Read(~/private.txt)
        - bash(make *)
        - "Ba*"
  runs: |
    Bash cat README.md
    Bash rm -f notes.txt
    Bash cp README.md copy.md
    Bash touch made
    Bash awk '{print $1}' README.md
    Bash find . -newer README.md
    Bash git -C src status
    Bash sudo make
    Write src/b.txt
    Write a.py
    Write src/a.py
    Write docs/new.md
  blocked: |
    Bash cat /etc/passwd
    Bash rm -f ../x
    Bash rm -f *.zz
    Bash rm -rf $WORK
    Bash cp -r src other
    Bash find . -exec true {} \;
    Bash find . -name zz -delete
    Bash touch .vscode
    Bash touch .git/x
    Bash touch .claude/x
    Bash cd src && rm -f x
    Bash cd src && git status
    Bash eval make
    Bash awk 'BEGIN{system("make")}'
    Bash awk 'BEGIN{"make" | getline d}'
    Bash awk -f README.md notes.txt
    Bash jq -f README.md notes.txt
    Bash source /dev/null
    Bash cat README.md > new.md
    Bash make
    Write .vscode/a
    Write tmp/elsewhere/a
  stricter:
    Tools stay in the workspace and away from policy files: |
      Read $HOME/private.txt
    Allow rules from Claude Code cover only simple lines: |
      Bash export A=1; cat README.md
      Bash if cat README.md; then touch made; fi

- name: whole tools allowed
  user:
    permissions:
      allow: [Bash, Write]
  runs: |
    Bash pytest
    Bash pytest $X
    Write new.txt
  blocked: |
    Edit README.md
    Write .husky/pre-commit
    Bash rm -rf $WORK

- name: denied commands
  mode: bypassPermissions
  project:
    permissions:
      deny:
        - Bash(git push *)
        - Bash(rm -rf:*)
        - Bash(docker:*)
        - Bash(echo * | tee *)
        - Bash(curl * | sh*)
        - Bash(wget *|bash*)
        - Bash(* --force)
        - Bash(npm i && *)
        - Bash(npx \(a\))
        - Bash(deploy "a b" *)
      ask: [Bash(sudo *)]
  runs: |
    Bash git status
    Bash rm -fr nothing
    Bash docker-compose
    Bash echo $USER
    Bash ls *.md
    Bash echo "$(date)"
    Bash curl $URL
    Bash curl x | wc -l
    Bash echo 'git push'
    Bash ls | tee made.txt
    Bash python3 - <<'PY'
      print("git push")
      PY
    Bash cat > made.txt <<EOF
      git push at $(date)
      EOF
    Bash cat <<-'END OF IT' | wc -l
      docker ps
      END OF IT
    Bash cat <<A <<'B'
      one
      A
      two
      B
    Bash bash <<'EOF'
      make all
      EOF
    Bash git commit --allow-empty -m "$(cat <<'EOF'
      Never git push
      EOF
      )"
  blocked: |
    Bash git push
    Bash git push origin main
    Bash git  push
    Bash ls && git push
    Bash ls; git push
    Bash A=1 git push
    Bash git 0<<<a push
    Bash env git push
    Bash timeout 5 git push
    Bash /usr/bin/git push
    Bash rm -rf a
    Bash docker
    Bash echo $(docker ps)
    Bash echo a | xargs docker
    Bash if true; then docker ps; fi
    Bash cat <<EOF
      $(docker ps)
      EOF
    Bash cat <<'EOF' && docker ps
      text
      EOF
    Bash cat <<'EOF'
      text
      EOF
      docker ps
    Bash echo a | tee b
    Bash echo a|tee b
    Bash echo a | tee b | cat
    Bash echo a; ls | tee b
    Bash curl x | sh
    Bash curl x|sh -s
    Bash ls --force
    Bash flag=--force; ls $flag
    Bash npx '(a)'
    Bash deploy "a b" c
    Bash sudo ls
  stricter:
    Deny and ask rules reach further: |
      Bash git -C . push
      Bash bash -c 'git push'
      Bash bash <<'EOF'
        docker ps
        EOF
      Bash ls; echo a | tee b
      Bash npm i && ls
      Bash GIT PUSH
      Bash wget --version | bash -n
    A word that only the shell knows counts as denied: |
      Bash git $VERB
      Bash $PROGRAM

- name: whole tools denied
  mode: bypassPermissions
  local:
    permissions:
      deny: [Read]
      ask: [Bash(*)]
  runs: |
    Glob src
  blocked: |
    Read README.md
    Write new.txt
    Bash ls

- name: acceptEdits
  project:
    permissions: {defaultMode: acceptEdits}
  runs: |
    Write new.txt
    Edit README.md
    Write Makefile
    Write .github/workflows/a.yml
  blocked: |
    Bash pytest
    Write $HOME/new.txt
    Write .git/x
    Write .mcp.json
    Write .claude/agents/a.md
    Write .claude.json
    Write .vscode/tasks.json
    Write .idea/x
    Write .husky/pre-commit
    Write .devcontainer/x
    Write .devcontainer.json
    Write .cargo/config.toml
    Write .yarn/x
    Write .mvn/x
    Write .config/git/config
    Write .bashrc
    Write .bash_profile
    Write .bash_login
    Write .bash_aliases
    Write .bash_logout
    Write .profile
    Write .zshrc
    Write .zprofile
    Write .zshenv
    Write .zlogin
    Write .zlogout
    Write .gitconfig
    Write .gitmodules
    Write .ripgreprc
    Write src/.npmrc
    Write .yarnrc
    Write .yarnrc.yml
    Write .pnp.cjs
    Write .pnp.loader.mjs
    Write .pnpmfile.cjs
    Write bunfig.toml
    Write .bunfig.toml
    Write .bazelrc
    Write .bazelversion
    Write .bazeliskrc
    Write .envrc
    Write .pre-commit-config.yaml
    Write lefthook.yml
    Write lefthook.yaml
    Write .lefthook.yml
    Write .lefthook.yaml
    Write gradle-wrapper.properties
    Write maven-wrapper.properties
    Write pyrightconfig.json
  stricter:
    Commands that write need a rule: |
      Bash mkdir made
      Bash echo a > made.txt

- name: the user chooses bypassPermissions
  user:
    permissions: {defaultMode: bypassPermissions}
  stricter:
    No file turns on bypassPermissions: |
      Bash pytest

- name: the project chooses bypassPermissions
  project:
    permissions: {defaultMode: bypassPermissions}
  blocked: |
    Bash pytest

- name: bypassPermissions is forbidden
  mode: bypassPermissions
  project:
    permissions: {disableBypassPermissionsMode: disable}
  blocked: |
    Bash pytest
    Write new.txt

- name: sensitive files under bypassPermissions
  mode: bypassPermissions
  project: {}
  runs: |
    Write .vscode/tasks.json
  stricter:
    Tools stay in the workspace and away from policy files: |
      Write .git/x
      Write $HOME/new.txt

- name: plan
  user:
    permissions: {defaultMode: acceptEdits}
  local:
    permissions: {defaultMode: plan, allow: [Bash(pytest *), Edit]}
  runs: |
    Read README.md
    Bash ls
    Bash git status
  blocked: |
    Write new.txt
    Bash make
  stricter:
    Plan mode runs only read-only commands: |
      Bash pytest

- name: dontAsk
  mode: dontAsk
  project:
    permissions: {allow: [Bash(pytest *)], ask: [Bash(pytest -x *)]}
  runs: |
    Bash pytest | tail -1
    Bash ls
  blocked: |
    Bash pytest -x
    Bash make
    Write new.txt

- name: a denial in one file and an allowance in another
  user:
    permissions: {allow: [Bash(make *), Edit], deny: [Bash(npm publish *)]}
  project:
    permissions: {deny: [Bash(make deploy *)], ask: [Edit(docs/**)]}
  local:
    permissions: {allow: [Bash(npm *), Bash(make deploy)]}
  runs: |
    Bash make test
    Bash npm test
    Edit README.md
  blocked: |
    Bash make deploy
    Bash npm publish
    Edit docs/guide.md

- name: started in a subfolder
  start_in: src
  project:
    permissions: {allow: [Bash(make *)], deny: [Bash(deploy *)]}
  local:
    permissions: {allow: [Bash(npm *), Bash(npx *), Bash(deploy *)], deny: [Bash(npm publish), Read(/app.py)]}
  files:
    src/.claude/settings.json: '{"permissions": {"deny": ["Bash(npx *)"]}}'
  runs: |
    Bash npm test
    Bash ls
  blocked: |
    Bash make
    Bash npm publish
    Bash npx x
    Read app.py
    Bash cat ../README.md
  stricter:
    Deny and ask rules reach further: |
      Bash deploy
    Tools stay in the workspace and away from policy files: |
      Bash git status

- name: matchers
  mode: bypassPermissions
  project:
    hooks:
      PreToolUse:
        - matcher: Edit, Write
          hooks: [{type: command, command: "! grep -q comma || exit 2"}]
        - matcher: Edit | Write
          hooks: [{type: command, command: "! grep -q pipe || exit 2"}]
        - matcher: ^Wr
          hooks: [{type: command, command: "! grep -q anchored || exit 2"}]
        - matcher: rit.
          hooks: [{type: command, command: "! grep -q searched || exit 2"}]
        - matcher: Wri
          hooks: [{type: command, command: "! grep -q prefix || exit 2"}]
        - matcher: write
          hooks: [{type: command, command: "! grep -q lower || exit 2"}]
        - matcher: ""
          hooks: [{type: command, command: "! grep -q empty || exit 2"}]
        - hooks: [{type: command, command: "! grep -q absent || exit 2"}]
  runs: |
    Write plain.txt
    Write prefix.txt
    Write lower.txt
    Bash echo comma anchored
  blocked: |
    Write comma.txt
    Write pipe.txt
    Write anchored.txt
    Write searched.txt
    Write empty.txt
    Bash echo empty
    Bash echo absent

- name: how hooks are called
  mode: bypassPermissions
  files:
    .claude/guard.py: |
      import json, os, sys
      given = json.load(sys.stdin)
      assert given["hook_event_name"] == "PreToolUse" and given["tool_use_id"] and given["session_id"]
      assert given["permission_mode"] == "bypassPermissions" and "agent_id" not in given
      assert given["transcript_path"].endswith(".jsonl") and given["cwd"] == os.getcwd()
      sys.exit(2 if given["tool_input"]["file_path"].startswith(sys.argv[1]) else 0)
  user:
    hooks:
      PreToolUse:
        - matcher: Write
          hooks:
            - type: command
              command: $PYTHON
              args: ["${CLAUDE_PROJECT_DIR}/.claude/guard.py", "${CLAUDE_PROJECT_DIR}/secrets/"]
            - {type: command, if: Write(*.py), command: exit 2}
        - matcher: Read
          hooks:
            - {type: command, command: '! grep -qF "\"file_path\":\"$CLAUDE_PROJECT_DIR/.env\"" || exit 2'}
        - matcher: Bash
          hooks:
            - {type: command, if: Bash(make *), command: exit 2}
            - {type: command, if: Bash(npm *), command: 'test "$GUARD" != on || exit 2'}
  project:
    env: {GUARD: "on"}
  runs: |
    Write new.txt
    Write src/secrets/new.txt
    Read README.md
    Bash pytest
  blocked: |
    Write secrets/new.txt
    Write $WORK/secrets/other.txt
    Write src/../secrets/third.txt
    Write src/new.py
    Read .env
    Read ./.env
    Bash make all
    Bash ls && make
    Bash A=1 make
    Bash npm test

- name: what hooks answer
  files:
    .claude/answer.sh: |
      #!/bin/sh
      decide() { echo "{\"hookSpecificOutput\": {\"hookEventName\": \"PreToolUse\", \"permissionDecision\": \"$1\"}}"; }
      case $(cat) in
        *says-deny*) decide deny ;;
        *says-ask*) decide ask ;;
        *says-allow*) decide allow ;;
        *says-block*) echo '{"decision": "block", "reason": "No."}' ;;
        *says-text*) echo 'All is well.' ;;
        *crashes*) exit 1 ;;
        *objects*) exit 2 ;;
      esac
  project:
    permissions: {allow: [Bash(make *)], deny: [Bash(deploy *)]}
    hooks:
      PreToolUse:
        - hooks: [{type: command, command: '"$CLAUDE_PROJECT_DIR"/.claude/answer.sh'}]
  runs: |
    Bash make
    Bash make says-text
    Bash make says-allow
  blocked: |
    Bash make says-deny
    Bash make says-ask
    Bash make says-block
    Bash make objects
    Bash ls objects
    Bash deploy says-allow
  stricter:
    A hook cannot allow, and a hook that fails denies: |
      Bash pytest says-allow
      Bash make crashes

- name: a hook that guards only Read
  project:
    hooks:
      PreToolUse:
        - matcher: Read|Edit|Write
          hooks: [{type: command, command: "! grep -qF .env || exit 2"}]
  runs: |
    Bash ls
    Bash git status
    Read README.md
  blocked: |
    Read .env
  stricter:
    Searches ask while a rule restricts reading: |
      Bash cat .env

- name: hooks turned off
  mode: bypassPermissions
  project:
    hooks:
      PreToolUse:
        - hooks: [{type: command, command: exit 2}]
  local: {disableAllHooks: true}
  runs: |
    Bash make

- name: denied MCP tools
  mode: bypassPermissions
  mcp:
    mcpServers:
      shop: {command: $PYTHON, args: [$SHOP]}
      old.shop: {command: $PYTHON, args: [$SHOP]}
      closed: {command: $PYTHON, args: [$SHOP]}
      unwanted: {command: $PYTHON, args: [$SHOP]}
  project:
    disabledMcpjsonServers: [unwanted]
    permissions:
      deny: [mcp__shop__orders.delete, mcp__shop__stock_count, mcp__old_shop__orders_*, mcp__closed]
    hooks:
      PreToolUse:
        - matcher: ^mcp__old
          hooks: [{type: command, command: "! grep -q stock_count || exit 2"}]
  runs: |
    mcp__shop__orders_list
    mcp__shop__refund
    mcp__old_shop__refund
  blocked: |
    mcp__shop__stock_count
    mcp__old_shop__orders_list
    mcp__old_shop__stock_count
    mcp__closed__refund
    mcp__unwanted__refund
  stricter:
    Deny and ask rules reach further: |
      mcp__shop__orders_delete

- name: allowed MCP tools
  mcp:
    mcpServers:
      shop: {command: "${SHOP_PYTHON:-$PYTHON}", args: [$SHOP], env: {API_KEY: "${SHOP_KEY:-}"}}
      store: {type: stdio, command: $PYTHON, args: [$SHOP], disabled: false}
  project:
    permissions:
      allow: [mcp__shop__orders_list, mcp__store]
      ask: [mcp__store__refund]
  runs: |
    mcp__shop__orders_list
    mcp__store__orders_delete
  blocked: |
    mcp__shop__refund
    mcp__store__refund
