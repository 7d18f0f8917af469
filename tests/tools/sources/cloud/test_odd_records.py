"""A record that is unusual is read, or else it is reported as something that may be a failure."""

from tests.support.cloud_incidents import ago, ending, log_activity


def test_a_task_s_ending_that_is_not_understood_is_not_healthy(cloud, ask):
    log_activity(cloud)
    cloud.add(ending("orders", "load", "success", ago(hours=1)))
    failure = ending("stock", "count", "failed", ago(hours=2))
    failure["textPayload"] = failure["textPayload"].replace("map_index=-1", "map_index=?")
    cloud.add(failure)
    assert ask("")["status"] == "inconclusive"


def test_a_failed_job_that_is_not_understood_is_not_healthy(cloud, ask):
    log_activity(cloud)
    cloud.add(ending("orders", "load", "success", ago(hours=1)))
    cloud.add(
        {
            "jobReference": {"projectId": "acme-prod", "location": "US", "jobId": "load_1"},
            "configuration": {"load": {"destinationTable": {"tableId": "alone"}}},
            "status": {"state": "DONE", "errorResult": {"reason": "invalid", "message": "Bad"}},
            "statistics": {"creationTime": str(round(ago(hours=2).timestamp() * 1000))},
        }
    )
    assert ask("")["status"] == "inconclusive"


def test_entries_with_one_insert_id_and_different_times_are_all_read(cloud, ask):
    log_activity(cloud)
    cloud.add(ending("stock", "count", "failed", ago(hours=1)) | {"insertId": "1"})
    cloud.add(ending("orders", "load", "success", ago(hours=2)) | {"insertId": "1"})
    assert ask("")["run"] == "stock/scheduled__1/count"


def test_a_job_behind_the_listed_pages_keeps_the_time_that_it_left_the_queue(cloud, tools):
    cloud.max_page["bigquery"] = 1
    for number in range(4):
        created = round(ago(hours=number + 1).timestamp() * 1000)
        times = {"creationTime": created, "startTime": created + 9000, "endTime": created + 20000}
        table = {"projectId": "acme-prod", "datasetId": "raw", "tableId": f"table_{number}"}
        cloud.add(
            {
                "jobReference": {"projectId": "acme-prod", "location": "US", "jobId": f"j{number}"},
                "configuration": {"jobType": "LOAD", "load": {"destinationTable": table}},
                "status": {"state": "DONE"},
                "statistics": {name: str(time) for name, time in times.items()},
            }
        )
    [result] = tools(("list_runs", {}))
    assert [(run.dequeued - run.queued).seconds for run in result.items] == [9] * 4
