"""Hugging Face's Trainer. With dropout, the weights depend on each rank's own RNG file."""

import os

import torch
import witness
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


class Witness(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        witness.begin_step(state.global_step)


set_seed(0)
shape = {"n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1, "resid_pdrop": 0.2}
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, bos_token_id=0, eos_token_id=0, **shape))
texts = [{"input_ids": text, "labels": text} for text in torch.randint(32, (600, 8))]
arguments = TrainingArguments(
    "out",
    max_steps=32,
    save_steps=4,
    save_total_limit=2,
    seed=int(os.environ["RANK"]),
    data_seed=0,
    use_cpu=True,
    ddp_backend="gloo",
)
trainer = Trainer(model, arguments, train_dataset=texts, callbacks=[Witness()])
trainer.train(resume_from_checkpoint=get_last_checkpoint("out") if os.path.isdir("out") else None)

witness.report(model.state_dict())
torch.distributed.barrier()
torch.distributed.destroy_process_group()
