from typing import Any

from django import forms

from dashboard.graders import catalog


class GraderChoiceForm(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        choices = [("", catalog.BUILT_IN), *((label, label) for label in catalog.labels())]
        self.fields["grader"] = forms.ChoiceField(choices=choices, required=False)
        self.order_fields(["grader"])


class RegradeForm(GraderChoiceForm):
    prefix = "regrade"

    groups = forms.IntegerField(min_value=1, max_value=100_000, initial=100, label="Newest groups")
    both_ways = forms.BooleanField(
        required=False, label="Measure order bias", help_text="Grades each group twice, in opposite orders."
    )


class RubricsForm(GraderChoiceForm):
    prefix = "rubrics"

    pass_rate = forms.FloatField(
        min_value=0, max_value=1, initial=0.8, label="Least pass rate", help_text="Only tasks that pass this often."
    )
