"""How each agent is run with its outside traffic switched off, and how a model calls its tools."""

import json

from tests.agents.scripted import call

KEY = "the-gateways-key"


class ClaudeCode:
    name = "claude"
    offline = dict.fromkeys(
        [
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "DISABLE_TELEMETRY",
            "DISABLE_AUTOUPDATER",
            "DISABLE_ERROR_REPORTING",
        ],
        "1",
    )
    # A user's settings for another provider, which `gateway launch` must beat and leave as they are.
    own_settings = {
        ".claude/settings.json": json.dumps({"model": "another-model", "env": {"ANTHROPIC_AUTH_TOKEN": "another-key"}})
    }

    def arguments(self, prompt, resume, options):
        return ["--allowedTools", "Bash,Read,Edit,Write", *options, *(["--continue"] if resume else []), "-p", prompt]

    def read(self, path):
        return call("Read", file_path=str(path))

    look_at = read

    def edit(self, path, old, new):
        return call("Edit", file_path=str(path), old_string=old, new_string=new)

    def overwrite(self, path, text):
        return call("Write", file_path=str(path), content=text)

    def shell(self, command):
        return call("Bash", command=command)


class Codex:
    name = "codex"
    offline = {}
    own_settings = {
        ".codex/config.toml": 'model = "another-model"\ncheck_for_update_on_startup = false\n'
        "[analytics]\nenabled = false\n[feedback]\nenabled = false\n[features]\nplugins = false\napps = false\n"
    }

    def arguments(self, prompt, resume, options):
        options = options if "--sandbox" in options else ["--sandbox", "workspace-write", *options]
        return ["exec", "--skip-git-repo-check", *options, *(["resume", "--last"] if resume else []), prompt]

    def read(self, path):
        return self.shell(f"cat {path}")

    def look_at(self, path):
        return call("view_image", path=str(path))

    def edit(self, path, old, new):
        return call("apply_patch", input=f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch")

    def overwrite(self, path, text):
        return self.shell(f"echo > {path} {text}")

    def shell(self, command):
        return call("exec_command", cmd=command)


class Opencode:
    name = "opencode"
    offline = {"npm_config_offline": "true"} | {
        f"OPENCODE_DISABLE_{feature}": "1"
        for feature in (
            "AUTOUPDATE",
            "MODELS_FETCH",
            "LSP_DOWNLOAD",
            "DEFAULT_PLUGINS",
            "CLAUDE_CODE",
            "EXTERNAL_SKILLS",
        )
    }
    own_settings = {
        ".config/opencode/opencode.json": json.dumps(
            {"$schema": "https://opencode.ai/config.json", "model": "another/model", "share": "disabled"}
        )
    }

    def arguments(self, prompt, resume, options):
        return ["run", "--pure", *options, *(["--continue"] if resume else []), prompt]

    def read(self, path):
        return call("read", filePath=str(path))

    look_at = read

    def edit(self, path, old, new):
        return call("edit", filePath=str(path), oldString=old, newString=new)

    def overwrite(self, path, text):
        return call("write", filePath=str(path), content=text)

    def shell(self, command):
        return call("bash", command=command, description="Run it")


CLAUDE_CODE, CODEX, OPENCODE = PROGRAMS = [ClaudeCode(), Codex(), Opencode()]
