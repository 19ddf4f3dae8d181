"""Archives for TorchServe."""

import json
import zipfile
from typing import Any

import click

from littoral import __version__
from littoral.cli.options import open_lab
from littoral.errors import BadInputError

APPLIED_BY = {"spots": "deconvolve", "cell types": "annotate", "zones": "find_zones"}
# Seconds. TorchServe's default of two minutes would kill a large section's job.
LIMITS = {"responseTimeout": 86_400, "startupTimeout": 600}


@click.command("export-mar")
@click.argument("model", required=False)
@click.option("--out", required=True, metavar="PATH", help="The .mar file to write. Its stem names the model.")
@click.option("--address", help="A server's HOST:PORT. Default: LITTORAL_ADDRESS, or no server.")
@click.option("--project", help="Default: LITTORAL_PROJECT, or `default`.")
def export_mar_command(model: str | None, out: str, address: str | None, project: str | None) -> None:
    """Write a trained spot, cell or zone model as a TorchServe archive.

    MODEL is a result's id, an --out folder or a .safetensors file. Without it, this writes the archive of the chart's
    inference pool, which finds each request's model in the store.
    """
    from littoral.exports.ownership import published

    settings: dict[str, Any] = dict(LIMITS)
    with published(out, "mar") as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        if model:
            settings["analysis"], weights = _frozen(model, address, project)
            archive.writestr("model.safetensors", weights)
        described = {
            "modelName": draft.stem,
            "modelVersion": __version__,
            "handler": "littoral_services.inference.handler",
            "configFile": "settings.yaml",
        }
        archive.writestr("MAR-INF/MANIFEST.json", json.dumps({"runtime": "python", "model": described}))
        archive.writestr("settings.yaml", json.dumps(settings))
    click.echo(f"Wrote {out}")


def _frozen(model: str, address: str | None, project: str | None) -> tuple[str, bytes]:
    with open_lab(address, project) as lab:
        result = lab.import_model(model) if model.endswith(".safetensors") else lab.get(model)
        for step in reversed(result.view.steps):
            if step.stored.has_model and (analysis := APPLIED_BY.get(step.stored.model()["kind"].item())):
                return analysis, result._model_file(step=step)
    raise BadInputError("NO_MODEL", f"{model} holds no model from `deconvolve`, `annotate` or `zones`.")
