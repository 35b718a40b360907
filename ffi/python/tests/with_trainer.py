"""A Hugging Face Trainer for a small model with random weights. It prints its backend and its losses."""

import json
import sys

import torch
import transformers

backend, folder = sys.argv[1:]
if backend == "nearwire":
    # The one line that a script needs. Without it, the Trainer chooses Gloo.
    torch.distributed.init_process_group("nearwire")

arguments = transformers.TrainingArguments(
    folder, use_cpu=True, max_steps=8, logging_steps=1, learning_rate=0.01, report_to=[], disable_tqdm=True
)
transformers.set_seed(0)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=2))
data = [{"input_ids": text, "labels": text} for text in torch.randint(16, (100, 12))]
trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:21])
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry] + [trainer.evaluate()["eval_loss"]]
if trainer.is_world_process_zero():
    print(json.dumps([torch.distributed.get_backend(), arguments.world_size, losses]))
torch.distributed.destroy_process_group()
