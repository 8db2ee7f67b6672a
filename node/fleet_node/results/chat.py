"""Answers one turn of a conversation, greedily, and says each piece of the answer as it comes."""

import torch
import transformers

from fleet_node.contract.jobs import Turn
from fleet_node.results import jobs
from fleet_node.results.loading import load

_LONGEST_ANSWER = 512


class _Saying(transformers.TextStreamer):
    say: jobs.Say

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        self.say(text)


def answer(job: Turn, say: jobs.Say) -> str:
    policy = load(job.model, job.size)
    if not job.messages:
        return ""
    prompt = policy.prompt_tokens(job.messages[-1]["content"], job.messages[:-1])
    if (room := policy.model.config.max_position_embeddings - len(prompt)) < 1:
        raise jobs.Refusal("the conversation is longer than the model can read; start another")
    streamer = _Saying(policy.tokenizer, skip_prompt=True, skip_special_tokens=True)
    streamer.say = say
    policy.model.eval()
    tokens = torch.tensor([prompt], device=policy.device)
    with policy.autocast():
        limits = {"max_new_tokens": min(room, _LONGEST_ANSWER), "do_sample": False}
        policy.model.generate(input_ids=tokens, attention_mask=torch.ones_like(tokens), streamer=streamer, **limits)
    return ""


if __name__ == "__main__":
    jobs.serve(Turn, answer)
