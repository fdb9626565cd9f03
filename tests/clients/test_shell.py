"""`weir shell` on a terminal, and on a pipe."""

import json
import os
import subprocess

import pexpect
from harness import servers, weir


def test_typing_completing_cancelling_and_remembering(tmp_path, postgres):
    (tmp_path / "connections.json").write_text(json.dumps({"pg": postgres, "lake": "file://."}))
    (tmp_path / "visitors.csv").write_text("amount\n20\n22\n")
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' "
    sleeping += "AND query LIKE 'COPY%slow%' AND datname = current_database()"

    def start():
        env = os.environ | {"XDG_STATE_HOME": str(tmp_path / ".state"), "TERM": "xterm"}
        shell = pexpect.spawn(weir.binary(), ["shell", "--project", str(tmp_path)], env=env, encoding="utf-8")
        shell.expect("sql> ")
        return shell

    def enter(keys, *answers):
        shell.send(keys)
        for answer in answers:
            shell.expect(answer)

    shell = start()
    enter("FROM pg.slow;\r")
    servers.wait_until(lambda: servers.run("psql", postgres, "-Atc", sleeping).strip() == "1")
    enter("\x03", "cancelled", "sql> ")
    servers.wait_until(lambda: servers.run("psql", postgres, "-Atc", sleeping).strip() == "0", 10)
    enter("SELECT sum(amount), ';'\r", r"\.\.\.> ")
    enter("FROM lake.vis\t;\r", r"42 \| ;", r"\d+\.\dm?s", "sql> ")
    enter("SELECT nothing;\r", r"\^", "unknown column nothing", "sql> ")
    enter("\\comprehension\r", "comprehension> ")
    enter("\\set n=6\r", "comprehension> ")
    enter("[x * 7\r", r"\.> ")
    enter("for x in [n]]\r", "42", "comprehension> ")
    enter("\x04", pexpect.EOF)

    shell = start()
    enter("\x12sum(am\r", r"42 \| ;", "sql> ")
    enter("\\q\r", pexpect.EOF)


def test_a_piped_script_stops_at_its_first_error(tmp_path):
    def run(script):
        command = [weir.binary(), "shell", "--project", tmp_path, "--format", "csv"]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        return done.returncode, done.stdout

    assert run("SELECT 1 AS a; -- one\nSELECT\n2 AS b") == (0, "a\n1\nb\n2\n")
    assert run("SELECT 1 AS a;\nSELECT nothing;\nSELECT 3;") == (1, "a\n1\n")


def test_bash_completes_the_commands():
    script = f"source <({weir.binary()} completions bash); COMP_WORDS=(weir pip); COMP_CWORD=1; "
    script += '_weir weir pip weir; echo "$COMPREPLY"'
    assert servers.run("bash", "-c", script) == "pipeline\n"
