"""Fine-tune a language model with LoRA on this site's text, together with other sites.

Each site downloads the base model itself, so only the adapter travels, and that is masked.

    python train.py north.txt -o north                    # prints the address that others need
    python train.py south.txt -o south --bootstrap ADDR
    python train.py west.txt -o west --bootstrap ADDR

Each ends with the same adapter, which peft.AutoPeftModelForCausalLM.from_pretrained loads.
"""

import argparse
from pathlib import Path

import peft
import transformers

import p2pnode  # added

BLOCK = 64  # tokens in an example

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("text", type=Path, help="this site's text, in UTF-8")
parser.add_argument("-o", "--output", type=Path, required=True, help="the adapter's folder")
parser.add_argument("--base", default="distilbert/distilgpt2", help="a model's name or folder")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--sites", type=int, default=3, help="fewer than three cannot be masked")
parser.add_argument("--bootstrap", help="the address that the first site prints")
args = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(args.base)
tokens = tokenizer(args.text.read_text("utf-8-sig"), verbose=False)["input_ids"]
blocks = [tokens[i - BLOCK : i] for i in range(BLOCK, len(tokens) + 1, BLOCK)]
if not blocks:
    parser.error(f"{args.text} has fewer than {BLOCK} tokens")

transformers.set_seed(0)
base = transformers.AutoModelForCausalLM.from_pretrained(args.base)
model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32))
settings = transformers.TrainingArguments(
    args.output,
    max_steps=args.steps,
    per_device_train_batch_size=2,
    learning_rate=3e-3,
    save_strategy="no",
    report_to=[],
)
federate = p2pnode.transformers.Federate(  # added
    "lora", every=5, peers=args.sites, secure=args.sites >= 3, bootstrap=args.bootstrap
)
data = [{"input_ids": block, "labels": block} for block in blocks]
transformers.Trainer(model, settings, train_dataset=data, callbacks=[federate]).train()
model.save_pretrained(args.output)
