"""Hugging Face's Trainer, on a tiny model with random weights."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

set_seed(0)
tokens = {"vocab_size": 32, "bos_token_id": 0, "eos_token_id": 0}
model = GPT2LMHeadModel(GPT2Config(n_positions=8, n_embd=8, n_layer=1, n_head=1, **tokens))
texts = [{"input_ids": text, "labels": text} for text in torch.randint(32, (64, 8))]
arguments = TrainingArguments(
    "out", max_steps=6, save_steps=3, logging_steps=2, use_cpu=True, ddp_backend="gloo"
)
trainer = Trainer(model, arguments, train_dataset=texts)
print(trainer.train().training_loss, arguments.process_index, arguments.world_size)
trainer.save_model()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
