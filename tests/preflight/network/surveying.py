"""Runs a survey on the test cluster's launcher, and brings its result out."""

import pickle

PROGRAM = """
    import collections, pickle, sys
    from ddplaunch.node.facts import gpus
    from ddplaunch.preflight import survey
    from ddplaunch.remote.agent import Agent
    from ddplaunch.remote.cluster import Cluster, each
    from ddplaunch.spec.load import load_spec

    trips, begin = collections.Counter(), Agent.begin

    def counted(agent, *args):  # Calls that begin before any of them is answered share a trip.
        call, trip = begin(agent, *args), trips[agent] + 1
        result = call.result

        def answered():
            trips[agent] = max(trips[agent], trip)
            return result()

        call.result = answered
        return call

    spec, prepared = load_spec("cluster.yaml"), sys.argv[1] == "True"
    if sys.argv[2] == "False":
        survey.FIRST_TIMEOUT = survey.SECOND_TIMEOUT = 1000
    with Cluster() as cluster:
        agents = each(cluster.agent, spec.machines)
        each(lambda agent: agent.call(gpus.query, False), agents)
        Agent.begin = counted
        result = survey.survey(spec, agents, prepared=prepared, skip=sys.argv[3:])
        with open("survey.pickle", "wb") as file:
            pickle.dump((result, max(trips.values())), file)
"""


def counted_survey(cluster, *, prepared=True, timeouts=True, skip=(), **keys):
    """The result and its round trips. Without `timeouts`, a survey that waits for one hangs."""
    cluster.spec(**{"run": "-m this", **keys})
    done = cluster.python(PROGRAM, str(prepared), str(timeouts), *skip)
    assert done.returncode == 0, done.stderr
    return pickle.loads((cluster.project / "survey.pickle").read_bytes())


def survey(cluster, **keys):
    return counted_survey(cluster, **keys)[0]


def found(result):
    return sorted((problem.check, problem.where) for problem in result.problems)
