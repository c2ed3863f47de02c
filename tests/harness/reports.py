# SPDX-License-Identifier: GPL-2.0
"""What the tests of hugemap's reports share."""

import json
import os

from hmlab.process import run, wait_for

NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
AWKWARD = os.fsdecode(b"a \"b' $(c)\\\n\x1b[2J\xff\xe2\x80\xae")
AWKWARD_SHOWN = "a \"b' $(c)\\\\x0a\\x1b[2J\\xff\\xe2\\x80\\xae"


def report(*words, check=True):
    return json.loads(run("hugemap", words[0], "--json", *words[1:], check=check).stdout)


def as_nobody(*words):
    """Run hugemap without privilege. The build may be in a directory that only root can enter."""
    script = 'exec 3<"$(command -v hugemap)"; exec "$@"'
    return run("sh", "-c", script, "sh", *NOBODY, "/proc/self/fd/3", *words, check=False)


def mapper(probe, path, *, cgroup=None, **how):
    user = probe(cgroup)
    user.open(path, os.O_RDWR)
    user.map(**how)
    return user


def mapping_of(user):
    ((mapping,),) = (file["mappings"] for file in report("inspect", "--pid", user.pid))
    return mapping


def wait_for_reason(user, reason, work=lambda: None):
    def named():
        work()
        seen.append(mapping_of(user))
        return reason in seen[-1]["reasons"]

    seen = []
    wait_for(named, f"inspect to say {reason}")
    return seen[-1]


def ranges(inspected):
    return [(each["reason"], each["start"], each["end"]) for each in inspected["ranges"]]


def verdicts(*paths):
    """What hugemap doctor finds, by check."""
    return {each["check"]: each for each in report("doctor", *paths, check=False)}
