"""The side of grading that needs a sandbox or torch. The graders themselves are in `rankwise.grading`."""
