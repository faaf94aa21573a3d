"""The `gpukit.toml` that goes with a folder of logs."""

from collections.abc import Sequence

from generator.model import MINUTE, Pool, Site


def site_file(
    site: Site, description: str, rules: Sequence[dict[str, str]], capacity: bool, limits: bool
) -> str:
    """`capacity` and `limits` say whether the pools' sizes and their user limits are declared."""
    tables = [
        _table("", {"cluster": site.cluster, "timezone": site.timezone, "description": description}),
        _table("[target]", {"wait_minutes": site.target_wait_s // MINUTE, "share": site.target_share}),
        *(_table(f"[pools.{pool.name}]", _settings(pool, limits)) for pool in site.pools),
        *(_table("[[capacity]]", _capacity(site, pool)) for pool in site.pools if capacity),
        *(_table("[[files]]", dict(rule)) for rule in rules),
    ]
    return "\n".join(tables).lstrip()


def _settings(pool: Pool, limits: bool) -> dict[str, object]:
    caps = {"max_jobs_per_user": pool.max_jobs_per_user, "max_gpus_per_user": pool.max_gpus_per_user}
    return {"workload": pool.workload, **{key: cap for key, cap in caps.items() if limits and cap}}


def _capacity(site: Site, pool: Pool) -> dict[str, object]:
    return {
        "pool": pool.name,
        "since": site.first_day,
        "gpus": pool.gpus,
        "gpus_per_node": pool.gpus_per_node,
        "gpu_model": pool.card.name,
    }


def _table(heading: str, values: dict[str, object]) -> str:
    pairs = (
        f'{key} = "{value}"' if isinstance(value, str) else f"{key} = {value}"
        for key, value in values.items()
    )
    return "\n".join([heading, *pairs, ""])
