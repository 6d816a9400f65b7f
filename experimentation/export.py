"""python -m experimentation.export AGENT FILE.onnx"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from experimentation import cli

EXAMPLES = """\
  footsies export champion champion.onnx
  footsies export my-run@3 early.onnx"""


def main(arguments: Sequence[str]) -> None:
    """Run `footsies export` with the command-line `arguments`."""
    parser = cli.make_parser("export", EXAMPLES)
    parser.add_argument("agent", metavar="AGENT", help="a run, run@N, a file or any other name")
    parser.add_argument("file", type=_parse_onnx_path, metavar="FILE.onnx")
    cli.add_code_option(parser)
    options = parser.parse_intermixed_args(arguments)
    with cli.initialize_command(options):  # torch imports most of its exporter lazily
        _export_onnx(options)


def _export_onnx(options: argparse.Namespace) -> None:
    from components.module_repository import ModuleRepository
    from experimentation.common.output_files import write_file
    from footsiesgym.errors import InputError, import_extra
    from models.agent import NetworkAgent
    from models.onnx_export import export_agent

    import_extra("onnxscript", "Exporting", "onnx")
    agent = ModuleRepository().get(options.agent)
    if not isinstance(agent, NetworkAgent):
        raise InputError(f"{agent.name} is scripted, and has no network. Name a trained agent.")
    model = export_agent(agent)
    write_file(options.file, model.SerializeToString())
    inputs, outputs = (
        ", ".join(v.name for v in values) for values in (model.graph.input, model.graph.output)
    )
    print(f"Wrote {options.file}, which takes {inputs} and gives {outputs}.")


def _parse_onnx_path(text: str) -> Path:
    return cli.parse_output_path(text, [".onnx"])


if __name__ == "__main__":
    cli.run(main)
