-- A host of the jobs and one of the GPU samples, if they have none in common.
with ran as (select distinct short_host(host) as name from (select distinct host from job_hosts)),
sampled as (select distinct short_name as name from _sampled_hosts where table_name = '_gpu_samples')
select (select min(name) from ran), (select min(name) from sampled)
where not exists (from ran join sampled using (name))
