"""Refuses a Dataset whose settings are at odds with Trainer's, so that neither is ignored."""

from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.model_output import MODEL


def settle_training(trainer: Any, data: Dataset) -> None:
    """Check a training Dataset. Its batch size replaces Trainer's, if that is the default."""
    args, settings = trainer.args, data._wiring.settings
    _check_output(data)
    _check_ranks(trainer, data)
    if args.auto_find_batch_size:
        raise SettingsError("auto_find_batch_size cannot change a Dataset's. Leave it out.")
    if args.dataloader_drop_last and not (settings.batching.drop_last or data._streams):
        raise SettingsError("With dataloader_drop_last, give the training Dataset drop_last=True.")
    seed = settings.seed
    if args.data_seed is not None and seed.is_given and seed.value != args.data_seed:
        raise SettingsError(
            f"data_seed is {args.data_seed}, and the Dataset has seed={seed.value}. Leave one out."
        )
    if data._resuming:
        raise SettingsError(
            "Trainer decides where its Dataset starts, so leave out start_offset and "
            "load_state_dict. To resume, call trainer.train(resume_from_checkpoint=...)."
        )
    size = _per_device(args, "per_device_train_batch_size", data)
    if size != args.per_device_train_batch_size:
        args.per_device_train_batch_size = size
        # If these arguments are used again, that size must not count as the user's choice.
        args._gpuaug_replaced = {"per_device_train_batch_size": size}
    trainer._train_batch_size = data.batch_size


def check_evaluation(trainer: Any, data: Dataset) -> None:
    """Refuse a Dataset that is no set of samples to count once each."""
    _check_output(data)
    if data._feed.schedule().world_size > 1:  # Otherwise each rank reads all, and one counts.
        _check_ranks(trainer, data)
    _per_device(trainer.args, "per_device_eval_batch_size", data)
    settings = data._wiring.settings
    faults = {
        "leave out resample": settings.shuffling.resample,
        "leave out steps_per_epoch": data._streams and not settings.shuffling.resample,
        "leave out start_offset": settings.batching.start_offset,
    }
    if remedies := [remedy for remedy, fault in faults.items() if fault]:
        raise SettingsError(
            f"Trainer evaluates each sample once. For that Dataset, {' and '.join(remedies)}."
        )
    if _needs_twin(trainer, data) and not (type(data) is Dataset and data._given):
        raise SettingsError(
            "Trainer evaluates all samples in order, and a subclass or a copy of a Dataset cannot "
            "be rebuilt for that. Give it one of its own, with shuffle=False and no drop_last."
        )


def for_evaluation(trainer: Any, data: Dataset) -> Dataset:
    """The Dataset if it gives all samples in order and is not trained on, or a twin that does."""
    check_evaluation(trainer, data)
    if not _needs_twin(trainer, data):
        return data
    now = {"transform": data.transform, "seed": data._wiring.settings.seed.value}
    return Dataset(**{**(data._given or {}), **now, "shuffle": False, "drop_last": False})


def _needs_twin(trainer: Any, data: Dataset) -> bool:
    settings = data._wiring.settings
    is_in_order = not (settings.shuffling.kind or settings.batching.drop_last)
    in_training = trainer.train_dataset, getattr(trainer._gpuaug_training, "data", None)
    return any(data is other for other in in_training) or not is_in_order


def _check_output(data: Dataset) -> None:
    output = data._wiring.settings.output
    if not (output == MODEL or callable(output)):
        raise SettingsError(
            'Trainer calls model(**batch). Give the Dataset output="model", or a function that '
            "returns the model's keywords as a dict."
        )


def _check_ranks(trainer: Any, data: Dataset) -> None:
    replicas = trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size()
    theirs, own = trainer.args.world_size // replicas, data._feed.schedule().world_size
    if own != theirs:
        raise SettingsError(
            f"The Dataset splits its samples among {own} ranks, and Trainer has {theirs} "
            "data-parallel ones. Leave out rank and world_size, or name those ranks in group. On "
            "the CPU, Trainer needs use_cpu=True to have several."
        )


def _per_device(args: Any, name: str, data: Dataset) -> int:
    """The Dataset's batch size for each of the GPUs that this process drives."""
    asked, devices = getattr(args, name), max(args.n_gpu, 1)
    own, default = -(-data.batch_size // devices), getattr(type(args), name)
    if asked not in (own, default, getattr(args, "_gpuaug_replaced", {}).get(name)):
        on_all = f" on each of {devices} GPUs" if devices > 1 else ""
        raise SettingsError(
            f"{name} is {asked}{on_all}, and the Dataset has batch_size={data.batch_size}. Make "
            f"them agree, or leave {name} out."
        )
    return own
