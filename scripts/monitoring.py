"""Build monitoring/rules.yml and monitoring/dashboards, which are committed. A test fails while they are stale."""

import json
import re
from pathlib import Path

import yaml
from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as common_models
from grafana_foundation_sdk.models import dashboard as models

from fleet.plan.alerts import BUDGET_SHARE, HOLD_SECONDS, LOOP_RESTARTS, LOOP_SECONDS
from fleet.plan.diagnosis import HOT_CELSIUS, LOW_DISK_MIB

FOLDER = Path(__file__).parents[1] / "monitoring"
SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
UNWELL = 'fleet_node_state{state=~"stalled|failed|down"}'

# By the kind that the watcher knows it by: the alert's name, its expression and its summary.
RULES = {
    "stalled": ("NodeStalled", f"max without (state) ({UNWELL}) == 1", "[node] of [fleet] is stalled, failed or down"),
    "lost": ("HostLost", "fleet_host_up == 0", "[host] of [fleet] does not answer"),
    "loop": (
        "RestartLoop",
        f"changes(fleet_node_start_timestamp_seconds[{LOOP_SECONDS}s]) >= {LOOP_RESTARTS}",
        "[node] of [fleet] keeps restarting",
    ),
    "isolated": (
        "NodeIsolated",
        "fleet_node_peers == 0 and fleet_node_possible_peers > 0"
        ' and ignoring (state) fleet_node_state{state=~"training|no-signal"}',
        "[node] of [fleet] hears none of its peers",
    ),
    "heat": ("GpuHot", f"fleet_gpu_temperature_celsius >= {HOT_CELSIUS}", "GPU [gpu] of [host] in [fleet] is hot"),
    "gpu": ("GpuProbeFailing", "fleet_gpu_probe_success == 0", "nvidia-smi hangs or fails on [host] of [fleet]"),
    "disk": ("DiskLow", f"fleet_host_disk_free_bytes < {LOW_DISK_MIB} * 2^20", "[host] of [fleet] is short of disk"),
    "budget": (
        "BudgetNearlySpent",
        f"fleet_spent_dollars >= {BUDGET_SHARE} * fleet_budget_dollars",
        f"[fleet] has spent {BUDGET_SHARE:.0%} of its budget",
    ),
}


def rules():
    def rule(kind, name, expression, summary):
        annotations = {"summary": re.sub(r"\[(\w+)\]", r"{{ $labels.\1 }}", summary)}
        return {
            "alert": f"Fleet{name}",
            "expr": expression,
            "for": f"{HOLD_SECONDS[kind]}s",
            "annotations": annotations,
        }

    group = {"name": "fleet", "rules": [rule(kind, *RULES[kind]) for kind in HOLD_SECONDS]}
    return "# Built by scripts/monitoring.py.\n" + yaml.safe_dump({"groups": [group]}, sort_keys=False, width=1000)


def chosen(expression):
    """Every metric in it, narrowed to the fleets that the viewer has chosen."""
    return re.sub(r"(fleet_\w+)(?:{([^}]*)})?", r'\1{fleet=~"$fleet",\2}', expression).replace(",}", "}")


def panel(kind, title, unit, queries, is_instant):
    built = kind.Panel().title(title).unit(unit).datasource(SOURCE)
    for letter, (legend, expression) in zip("ABCDEF", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(chosen(expression)).legend_format(legend).datasource(SOURCE)
        built.with_target(query.instant() if is_instant else query.range())
    return built


def figure(title, unit, expression, span=4):
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    built = panel(stat, title, unit, {"": expression}, is_instant=True).span(span).height(4).reduce_options(last)
    return built.color_mode(common_models.BigValueColorMode.NONE)


def graph(title, unit, queries):
    legend = common.VizLegendOptions().show_legend(True).display_mode(common_models.LegendDisplayMode.LIST)
    built = panel(timeseries, title, unit, queries, is_instant=False).span(12).height(8).axis_soft_min(0)
    return built.legend(legend.placement(common_models.LegendPlacement.BOTTOM))


def by_node(title, unit, expression):
    return graph(title, unit, {"{{fleet}} {{node}}": expression})


def by_host(title, unit, expression):
    return graph(title, unit, {"{{fleet}} {{host}}": expression})


def by_card(title, unit, expression):
    return graph(title, unit, {"{{fleet}} {{host}} GPU {{gpu}}": expression})


def panels():
    tokens = "rate(fleet_node_tokens_total[$__rate_interval])"
    a_million = f"sum by (fleet) (fleet_price_dollars_per_hour) / (sum by (fleet) ({tokens}) > 0) / 3600 * 1e6"
    reward = ("Reward", "none", "avg_over_time(fleet_node_reward[$__rate_interval])")
    accuracy = ("Held-out accuracy", "percentunit", "fleet_node_accuracy_ratio")
    price = ("An hour", "currencyUSD", "sum(fleet_price_dollars_per_hour)")
    spent = ("Spent", "currencyUSD", "sum(fleet_spent_dollars)")
    return {
        ("overview", "Overview"): [
            figure("Nodes training", "none", 'sum(fleet_node_state{state="training"}) or 0 * sum(fleet_host_up)'),
            figure("Hosts not answering", "none", "sum(1 - fleet_host_up)"),
            figure("Best accuracy", "percentunit", "max(fleet_node_accuracy_ratio)"),
            figure("Tokens a second", "short", f"sum({tokens})"),
            figure(*price),
            figure(*spent),
            by_node(*reward),
            by_node(*accuracy),
            graph("Nodes by state", "none", {"{{state}}": "sum by (state) (fleet_node_state)"}),
            graph(
                "The watcher",
                "none",
                {
                    "{{fleet}} incidents": "increase(fleet_watcher_incidents_total[$__rate_interval])",
                    "{{fleet}} errors": "increase(fleet_watcher_errors_total[$__rate_interval])",
                },
            ),
        ],
        ("training", "Training and swarm"): [
            by_node(*reward),
            by_node(*accuracy),
            by_node("Loss", "none", "fleet_node_loss"),
            by_node("Length of a step", "s", "fleet_node_step_duration_seconds"),
            by_node("Tokens a second", "short", tokens),
            by_node("Weight updates a minute", "short", "60 * rate(fleet_node_updates_total[$__rate_interval])"),
            by_node("Peers heard", "none", "fleet_node_peers"),
            by_node("Groups adopted a minute", "short", "60 * rate(fleet_node_groups_adopted_total[$__rate_interval])"),
            graph(
                "Groups refused a minute",
                "short",
                {"{{reason}}": "60 * sum by (reason) (rate(fleet_node_groups_refused_total[$__rate_interval]))"},
            ),
            by_node(
                "Steps not yet copied home", "short", "clamp_min(fleet_node_steps_total - fleet_node_saved_step, 0)"
            ),
        ],
        ("hosts", "GPUs and hosts"): [
            by_card("GPU use", "percentunit", "fleet_gpu_utilization_ratio"),
            by_card("GPU memory in use", "percentunit", "fleet_gpu_memory_used_bytes / fleet_gpu_memory_total_bytes"),
            by_card("GPU temperature", "celsius", "fleet_gpu_temperature_celsius"),
            by_card("GPU power", "watt", "fleet_gpu_power_watts"),
            by_host("Host answers", "bool_yes_no", "fleet_host_up"),
            by_host("nvidia-smi answers", "bool_yes_no", "fleet_gpu_probe_success"),
            by_host("Load for each core", "percentunit", "fleet_host_load_ratio"),
            by_host("Free disk", "bytes", "fleet_host_disk_free_bytes"),
            by_host("Available RAM", "bytes", "fleet_host_memory_available_bytes"),
            by_node("RAM of each node", "bytes", "fleet_node_resident_memory_bytes"),
        ],
        ("cost", "Cost"): [
            figure(*price, span=8),
            figure(*spent, span=8),
            figure("12 unwatched hours", "currencyUSD", "12 * sum(fleet_price_dollars_per_hour)", span=8),
            graph(
                "Spent, and the budget",
                "currencyUSD",
                {"{{fleet}}": "fleet_spent_dollars", "{{fleet}} budget": "fleet_budget_dollars"},
            ),
            by_host("Price of each host, an hour", "currencyUSD", "fleet_host_price_dollars_per_hour"),
            graph("Price of a million tokens", "currencyUSD", {"{{fleet}}": a_million}),
            graph("Time left", "dtdurations", {"{{fleet}}": "fleet_end_timestamp_seconds - time()"}),
        ],
    }


def board(name, title, its_panels):
    fleets = dashboard.QueryVariable("fleet").label("Fleet").query("label_values(fleet_spent_dollars, fleet)")
    fleets.datasource(SOURCE).multi(True).include_all(True).all_value(".+")
    fleets.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED).current(
        models.VariableOption(text="All", value="$__all")
    )
    others = dashboard.DashboardLink("Fleet").type(models.DashboardLinkType.DASHBOARDS).tags(["fleet"])
    built = (
        dashboard.Dashboard(f"Fleet: {title}")
        .uid(f"fleet-{name}")
        .tags(["fleet"])
        .time("now-3h", "now")
        .refresh("30s")
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
        .with_variable(fleets)
    )
    for number, one in enumerate(its_panels, start=1):
        built.with_panel(one.id(number))
    return json.dumps(built.build(), cls=JSONEncoder, sort_keys=True, indent=1) + "\n"


def build():
    boards = {f"dashboards/{name}.json": board(name, title, its) for (name, title), its in panels().items()}
    return {"rules.yml": rules(), **boards}


if __name__ == "__main__":
    for name, text in build().items():
        (FOLDER / name).write_text(text)
