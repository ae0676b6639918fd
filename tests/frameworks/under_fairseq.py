"""fairseq's own training command on a tiny speech-to-speech model: unbroken, and stopped in an epoch and resumed."""

import json
from pathlib import Path

import numpy as np
import torch
from fairseq import criterions, metrics, models, options, tasks
from fairseq.data import FairseqDataset
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq_cli.train import main
from tones import write_tones

from wavefeed.compat.fairseq import SpeechToSpeechDataset

losses = []


@tasks.register_task("tones")
class Tones(tasks.LegacyFairseqTask):
    target_dictionary = source_dictionary = None

    def load_dataset(self, split, **_):
        self.datasets[split] = SpeechToSpeechDataset("train.tsv", 16_000)


@models.register_model("mel")
class Mel(models.BaseFairseqModel):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv1d(1, 80, 1024, 256, 512)

    @classmethod
    def build_model(cls, *_):
        return cls()


models.register_model_architecture("mel", "tiny_mel")(lambda _: None)


@criterions.register_criterion("distance")
class Distance(criterions.FairseqCriterion):
    def forward(self, model, sample):
        predicted = model.layer(sample["net_input"]["source"][:, None]).transpose(1, 2)
        loss = torch.nn.functional.l1_loss(predicted, sample["dec_target"])
        losses.append(loss.item())
        return loss, 1, {"loss": loss.item(), "sample_size": 1, "ntokens": 1, "nsentences": 1}

    @classmethod
    def reduce_metrics(cls, outputs):
        metrics.log_scalar("loss", sum(output["loss"] for output in outputs))


def train(folder, steps):
    losses.clear()
    command = "--task tones --arch tiny_mel --criterion distance --optimizer adam --lr 0.05 --max-tokens 60000 --cpu"
    command += f" --num-workers 2 --disable-validation --save-dir {folder} --max-update {steps}"
    command += " --required-batch-size-multiple 1"
    main(convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), command.split())))
    return list(losses)


if __name__ == "__main__":
    assert issubclass(SpeechToSpeechDataset, FairseqDataset)
    np.save("speaker.npy", np.zeros(512, np.float32))
    sides = [f"{Path(row['audio']).name}\t{row['samples']}" for row in write_tones(Path.cwd())]
    Path("train.tsv").write_text(f"{Path.cwd()}\n" + "".join(f"{side}\t{side}\tspeaker.npy\n" for side in sides))
    found = {"expected": train("unbroken", 16), "first": train("resumed", 7), "rest": train("resumed", 16)}
    Path("losses.json").write_text(json.dumps(found))
