"""An experiment that Hydra configures, pandas sums up and wandb tracks, offline."""

import logging

import torch  # First, since Hydra sets a variable, which would make the start cold.

# isort: split
import hydra
import pandas
import wandb


@hydra.main(version_base=None, config_path=".", config_name="settings")
def main(settings):
    with wandb.init(mode="offline", config=dict(settings)) as run:
        losses = (settings.rate / torch.arange(1, 6)).tolist()
        for loss in losses:
            run.log({"loss": loss})
        table = pandas.DataFrame({"loss": losses}).describe()
        table.to_csv("losses.csv")
        print(table)
        logging.getLogger(__name__).info("done")


main()
