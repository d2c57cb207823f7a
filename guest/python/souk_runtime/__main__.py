"""Load, park, and after the fork: become unique, run, report."""

import gc
import io
import json
import os
import sys
import time
from typing import Any

from . import failure, late, link, threads, unique, warm
from .agent import Agent
from .entropy import Entropy
from .leftovers import Leftovers
from .patches import Patches
from .project import Project
from .rehearsal import Rehearsal
from .turns import Turns


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except (AttributeError, OSError, ValueError):
            pass  # The agent closed or replaced it.


def accept(message: bytes, generators: list[unique.Reseed]) -> tuple[dict[str, Any], bytes]:
    """Read a task, and take on its environment and entropy."""
    header, _, raw_input = message.partition(b"\n")
    task = json.loads(header.decode())
    for name, value in task["env"].items():
        os.environ[name] = value
    if "TZ" in task["env"]:
        time.tzset()
    unique.reseed(generators, bytes.fromhex(task["seed"]))
    return task, raw_input


def load(
    agent: Agent, project: Project, manifest: dict[str, Any], entropy: Entropy, plan: dict[str, Any]
) -> unique.Seeds:
    from .watch import Watch

    seeds = unique.Seeds(entropy.drawn)
    watch = Watch(project, manifest, seeds)
    with Patches() as patches:
        seeds.follow(patches)
        with watch.watching():
            agent.load_early()
            warm.warm_libraries()
        warm.follow(plan, project, seeds)
    return seeds


def park(
    agent: Agent, seeds: unique.Seeds, entropy: Entropy, leftovers: Leftovers
) -> tuple[dict[str, Any], bytes]:
    gc.unfreeze()  # What an import froze would be hidden from the search.
    gc.collect()
    generators = seeds.find_generators()
    leftovers.remember()
    # Whatever a first use binds or pages in is then in the snapshot.
    trial = {"env": {"HOME": os.environ.get("HOME", "/")}, "seed": os.urandom(32).hex()}
    accept(json.dumps(trial).encode(), generators)
    agent.rehearse()
    rehearsal = Rehearsal(leftovers, flush_output)
    # A collection in a fork would otherwise touch, and so copy, the whole heap.
    gc.freeze()
    flush_output()

    with rehearsal.signals_held():
        with threads.held_back() as (read, write):
            while True:
                task, raw_input = accept(link.park(read, write, rehearsal.possible), generators)
                entropy.begin(bytes.fromhex(task["urandom_key"]))
                if "rehearsal" not in task:
                    break
                rehearsal.perform(task, raw_input)
        link.confirm_unique()
    return task, raw_input


def main() -> None:
    link.keep_from_children()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)

    pid, entropy = os.getpid(), Entropy()
    bundle, manifest = sys.argv[1], json.loads(sys.argv[2])
    leftovers, turns, result, ending = None, None, b"", link.SUCCESS
    try:
        project, plan = Project(bundle), warm.take_plan()
        agent, found = Agent(project, manifest), Leftovers()
        if manifest["warm"] == "afresh":
            seeds = unique.Seeds(entropy.drawn)
            task, raw_input = accept(link.take_over(), seeds.find_generators())
            entropy.begin(bytes.fromhex(task["urandom_key"]))
        else:
            seeds = load(agent, project, manifest, entropy, plan)
            task, raw_input = park(agent, seeds, entropy, found)
            late.learn(task["env"], project.owns)
        leftovers = None if task["dry"] else found
        if "session" in task and ":" in manifest["entrypoint"]:
            turns = Turns(seeds, entropy, int(manifest["clock_lag"]))
            result = turns.take((task, raw_input), agent.run, flush_output, accept)
        else:
            result = agent.run(task, raw_input)
    except BaseException as error:
        ending = failure.report(error)
    # The session goes on from before a turn that fails, with the threads and hooks that it had.
    if leftovers and not (turns and ending.code):
        leftovers.wind_down()
    flush_output()
    if os.getpid() != pid:
        os._exit(ending.code)  # A child that the agent forked does not speak for the run.
    link.finish(result, ending)


main()
