"""Jobs on stored groups: re-grades, rubrics and teaching a grader. Each job is a run with groups to work on."""
