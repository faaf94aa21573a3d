-- As `epoch`, which consults the calendar and is many times slower.
create or replace macro _seconds(moment) as epoch_us(moment) / 1e6;

-- Unlike `greatest` and `least`, this leaves NULL as it is.
create or replace macro _within(t, low, high) as case when t < low then low when t > high then high else t end;

-- The sweep: how much a set of overlapping spans adds up to over time.
-- `spans` names a table or a `with` query that has `key` (each value is swept apart), `t0` and `t1` (in seconds),
-- and any number of amounts, such as GPUs. The results keep the amounts' names. NULL amounts add nothing.

-- Each span as two changes at second `t`: its amounts are added at its start, and taken away at its end.
create or replace macro _changes(spans) as table
select key, if(direction = 1, t0, t1) as t, direction * columns(* exclude (key, t0, t1, direction))
from query_table(spans), (values (1), (-1)) ends(direction) where t1 > t0;

-- The level of each amount from `t0` until `t1`, between one change and the next; 0 where no span has it.
-- A key's changes add up to nothing, so one running sum serves all keys, four times as fast as a window for each.
create or replace macro _sweep(spans) as table
select key, t as t0, if(lead(key) over () = key, lead(t) over (), null) as t1,
    round(coalesce(sum(columns(* exclude (key, t))) over (rows unbounded preceding), 0), 6)
from (from _changes(spans) order by key, t) qualify t1 > t0;

-- Each amount x seconds in each cell of a grid, where cell n runs from second n * width to the next.
-- A change counts for the rest of its cell and for all of each later one, so only cells have to be sorted.
create or replace macro _sweep_cells(spans, width) as table
with changed as (
    select key, cell as changed_cell, lead(cell, 1, cell + 1) over in_time as next_cell, {
        whole: width * sum(sum(columns(* exclude (key, t, cell)))) over in_time,
        missed: sum((t - cell * width) * columns(* exclude (key, t, cell)))
    }
    from (select *, floor(t / width)::bigint as cell from _changes(spans)) group by key, cell
    window in_time as (partition by key order by cell rows unbounded preceding)
),
filled as (select *, unnest(range(changed_cell, next_cell)) as cell from changed)
select key, cell,
    (columns(* exclude (key, cell, changed_cell, next_cell))).whole
        - coalesce(if(cell = changed_cell, (columns(* exclude (key, cell, changed_cell, next_cell))).missed, 0), 0)
from filled;

-- Spans from `since` until `until`, each with its `island`: a number that a key's overlapping spans share.
create or replace macro _islands(spans) as table
select *, sum(opens::int) over (partition by key order by since, until) as island
from (
    select *, coalesce(since > max(until) over earlier, true) as opens from query_table(spans)
    window earlier as (partition by key order by since, until rows between unbounded preceding and 1 preceding)
);
