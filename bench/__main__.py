import resource
from pathlib import Path
from typing import TextIO

import click
import uvloop

from bench import sections
from bench.affinity import affinity
from bench.agent_turn import agent_turn
from bench.chart import chart
from bench.real import real_vllm
from bench.relay import relay
from bench.saturation import saturation

SECTIONS = {
    "relay": relay,
    "shapes": sections.shapes,
    "long-prompt": sections.long_prompt,
    "agent-turn": agent_turn,
    "many-streams": sections.many_streams,
    "workers": sections.workers,
    "affinity": affinity,
    "saturation": saturation,
    "real-vllm": real_vllm,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--rounds", default=3, show_default=True, help="How often each measurement is repeated.")
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Write the relay section's chart as SVG.")
@click.option("--chat-template", type=click.File(encoding="utf-8"), help="Use this one in the agent-turn section.")
def main(names: tuple[str, ...], rounds: int, chart_file: Path | None, chat_template: TextIO | None) -> None:
    """Measure the named sections, or all."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    for name in names or SECTIONS:
        click.secho(f"\n{name}: {SECTIONS[name].__doc__}", bold=True)
        if chat_template and name == "agent-turn":
            figures = uvloop.run(agent_turn(rounds, chat_template.read()))
        else:
            figures = uvloop.run(SECTIONS[name](rounds))
        for label, value in figures.items():
            click.echo(f"  {label:<55}{value:>10,.{2 if value < 20 else 0}f}")
        if chart_file and name == "relay":
            chart_file.write_text(chart(figures))


main()
