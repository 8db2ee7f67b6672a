"""Sits the judge's exam for a run that is not on a host."""

from fleet_node import exam
from fleet_node.contract.jobs import Sitting
from fleet_node.results import jobs
from fleet_node.results.loading import load

_ROLLOUTS_A_GROUP = 8


def sit(job: Sitting, say: jobs.Say) -> str:
    policy, at_once = load(job.model, job.size), job.size.groups * _ROLLOUTS_A_GROUP
    task = exam.task_for(job.model.run.task, policy)
    return exam.sit(policy, task, job.exam, job.model.step, at_once, say).model_dump_json()


if __name__ == "__main__":
    jobs.serve(Sitting, sit)
