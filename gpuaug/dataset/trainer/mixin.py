"""The methods of transformers' Trainer that a Dataset needs otherwise."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuaug.core.errors import SettingsError
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.loader import Loader
from gpuaug.dataset.trainer import arguments
from gpuaug.dataset.trainer.evaluation import Evaluation
from gpuaug.dataset.trainer.training import Training

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object

# Trainer's newest and private methods that the mixin needs. No callback can set the place at which
# a run resumes, or write into a checkpoint before that is complete.
_NEEDED = "get_resumed_dataloader", "_init_training_state", "_save_checkpoint", "_get_output_dir"


class TrainerMixin(_Trainer):  # type: ignore[misc]
    """Lets transformers' Trainer, or a subclass of it, take Datasets.

        class MyTrainer(gpuaug.TrainerMixin, transformers.Trainer):
            pass

        train = gpuaug.Dataset(train_shards, 64, transform=steps, output="model")
        val = gpuaug.Dataset(val_shards, 64, transform=processor, output="model")
        MyTrainer(model, args, train_dataset=train, eval_dataset=val).train()

    Evaluation counts each sample once, in order, on any number of ranks. A checkpoint has the
    Dataset's state, so a resumed run goes on exactly, and reads nothing to get there. Datasets of
    other kinds are left to Trainer.

    Args:
        *positional, **options: Trainer's own.
    """

    _gpuaug_training: Training | None = None  # Of the latest `train`, if that was on a Dataset.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        trainer = next((c for c in cls.__mro__ if c.__module__ == "transformers.trainer"), None)
        if trainer and cls.__mro__.index(trainer) < cls.__mro__.index(TrainerMixin):
            raise SettingsError(
                "TrainerMixin does nothing after Trainer. List it first, as in "
                f"`class {cls.__name__}(gpuaug.TrainerMixin, Trainer)`."
            )
        if trainer and (missing := [name for name in _NEEDED if not hasattr(trainer, name)]):
            raise SettingsError(
                f"TrainerMixin needs Trainer.{missing[0]}, which this version of transformers "
                "lacks. Install one that has it, such as 5.27."
            )

    def __init__(self, *positional: Any, **options: Any) -> None:
        """Check the Datasets now, since the first evaluation may be hours away."""
        super().__init__(*positional, **options)
        if isinstance(self.train_dataset, Dataset):
            arguments.settle_training(self, self.train_dataset)
        given = self.eval_dataset
        for data in given.values() if isinstance(given, dict) else [given]:
            if isinstance(data, Dataset):
                arguments.check_evaluation(self, data)

    def get_train_dataloader(self) -> Any:
        """A Dataset is its own loader."""
        data = self.train_dataset
        return data if isinstance(data, Loader) else super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """`eval_dataset` may also be None or a name, for the constructor's or one of those."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(data, str):
            data = self.eval_dataset[data]
        return data if isinstance(data, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """A Dataset is its own loader."""
        data = test_dataset
        return data if isinstance(data, Loader) else super().get_test_dataloader(data)

    def num_examples(self, dataloader: Any) -> Any:
        """The samples in an epoch, which in a stream are not those of the source."""
        if isinstance(dataloader, Dataset) and dataloader._streams:
            return len(dataloader) * dataloader._feed.schedule().global_size
        return super().num_examples(dataloader)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """This is the first that a run does with its loader."""
        self._gpuaug_training = None
        if isinstance(dataloader, Dataset):
            arguments.settle_training(self, dataloader)
            self._gpuaug_training = Training(self, dataloader)
        return super().set_initial_training_values(args, dataloader)

    def _init_training_state(
        self, max_steps: int, epoch_steps: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> Any:
        """The epoch in which the run begins, and the batches of it that are done."""
        counted = super()._init_training_state(max_steps, epoch_steps, epochs, checkpoint, trial)
        if self._gpuaug_training and checkpoint is not None:
            return self._gpuaug_training.resume(Path(checkpoint), counted)
        return counted

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """A Dataset stands at its place already."""
        if isinstance(dataloader, Loader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *others: Any, **options: Any) -> Any:
        """The batches of one optimizer step."""
        if self._gpuaug_training:
            self._gpuaug_training.begin_step()
        return super().get_batch_samples(epoch_iterator, *others, **options)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Write the state first, so that no checkpoint that Trainer has finished lacks it."""
        if self._gpuaug_training:
            folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
            self._gpuaug_training.save(folder)
        super()._save_checkpoint(model, trial)

    def evaluation_loop(self, dataloader: Any, description: str, *rest: Any, **options: Any) -> Any:
        """Trainer's loop, over the valid rows alone."""
        if not isinstance(dataloader, Dataset):
            return super().evaluation_loop(dataloader, description, *rest, **options)
        data = arguments.for_evaluation(self, dataloader)
        evaluation = Evaluation(self, data, predicts=description == "Prediction")
        with evaluation.in_charge():
            output = super().evaluation_loop(evaluation, description, *rest, **options)
        self.callback_handler.eval_dataloader = dataloader
        return output
