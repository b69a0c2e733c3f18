"""Writes an untrained Qwen2 of a few kilobytes into tiny/, and some chats to train it on."""

import json

from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

words = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *sorted(ByteLevel.alphabet())]
tokenizer = Qwen2Tokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[])
tokenizer.save_pretrained("tiny")
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
Qwen2ForCausalLM(Qwen2Config(vocab_size=len(words), **sizes, **heads)).save_pretrained("tiny")
with open("chats.jsonl", "w") as file:
    for n in range(16):
        turns = [
            {"role": "user", "content": f"{n}+1"},
            {"role": "assistant", "content": f"{n + 1}"},
        ]
        print(json.dumps({"messages": turns}), file=file)
