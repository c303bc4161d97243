from bilatera.cards.adding import add_model
from bilatera.inference.bundle import Bundle
from bilatera.inference.editing import selected
from bilatera.inference.runner import Device
from bilatera.inference.triton_repository import write_repository


def added(folder, model, card, *, name="mine", to=None):
    """A bundle with this model: alone, or after the stages of `to`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model)
    (folder / "card.toml").write_text(f'name = "{name}"\nlicence = "MIT"\n{card}')
    base = to or selected(Bundle.load(), ["lymph_node"])
    add_model(base, folder / "model.onnx", folder / "card.toml", folder / "both", name=None, report=str)
    made = Bundle.load(folder / "both")
    if to:
        return made
    selected(made, [name]).write(folder / "bundle")
    return Bundle.load(folder / "bundle")


def serve_through_triton(service, bundle):
    """Start all the parts of a service that has none running."""
    write_repository(bundle, service.folder / "repository", device=Device.CPU, threads=1)
    service.settings |= {"bundle": bundle.folder}
    service.start_triton(service.folder / "repository/python")
    service.start_redis()
    service.start_gateway()
    service.start_worker(triton=service.triton_address)
