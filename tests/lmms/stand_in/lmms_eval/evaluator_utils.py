def consolidate_group_results(results, versions, task_dict):
    for group, members in task_dict.items():
        for pooling in group.config["aggregate_metric_list"] if isinstance(members, dict) else ():
            key = f"{pooling['metric']},none"
            own = [results[name] for name in members if key in results[name]]
            sizes = [each["samples"] if pooling["weight_by_size"] else 1 for each in own]
            if own:
                total = sum(each[key] * size for each, size in zip(own, sizes, strict=True))
                results[group.group_name][key] = total / sum(sizes)
