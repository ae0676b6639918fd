"""Hugging Face's Trainer. Run: torchrun --nproc-per-node 2 with_trainer.py OUT"""

import torch
from recogniser import Recogniser, make_loader, read_options
from transformers import TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from wavefeed.integrations.transformers import Trainer

options = read_options(__doc__)
arguments = TrainingArguments(
    str(options.out),
    num_train_epochs=options.epochs,
    gradient_accumulation_steps=options.accumulate,
    learning_rate=3e-3,
    save_steps=1,
    save_total_limit=2,
    label_names=["text"],
    use_cpu=not torch.cuda.is_available(),
    ddp_find_unused_parameters=False,
    report_to="none",
)
trainer = Trainer(Recogniser(), arguments, train_dataset=make_loader(options))
trainer.train(resume_from_checkpoint=get_last_checkpoint(options.out))
output = trainer.predict(make_loader(options, shuffle=False))
if trainer.is_world_process_zero():
    print(f"decoded {len(output.predictions)} rows, with a loss of {output.metrics['test_loss']:.4f}")
    torch.save(trainer.model.state_dict(), options.out / "weights.pt")
trainer.accelerator.end_training()
