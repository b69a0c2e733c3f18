"""Runs a survey on the test cluster's launcher, and brings its result out."""

import pickle

PROGRAM = """
    import pickle, sys, time
    from ddplaunch.remote.cluster import Cluster, each
    from ddplaunch.node.facts import gpus
    from ddplaunch.spec.load import load_spec
    from ddplaunch.preflight.survey import survey

    spec, prepared = load_spec("cluster.yaml"), sys.argv[1] == "True"
    with Cluster() as cluster:
        agents = each(cluster.agent, spec.machines)
        each(lambda agent: agent.call(gpus.query, False), agents)
        start = time.monotonic()
        result = survey(spec, agents, prepared=prepared, skip=sys.argv[2:])
        seconds = time.monotonic() - start
    with open("survey.pickle", "wb") as file:
        pickle.dump((result, seconds), file)
"""


def timed_survey(cluster, *, prepared=True, skip=(), **keys):
    cluster.spec(**{"run": "-m this", **keys})
    done = cluster.python(PROGRAM, str(prepared), *skip)
    assert done.returncode == 0, done.stderr
    return pickle.loads((cluster.project / "survey.pickle").read_bytes())


def survey(cluster, **keys):
    return timed_survey(cluster, **keys)[0]


def found(result):
    return sorted((problem.check, problem.where) for problem in result.problems)
