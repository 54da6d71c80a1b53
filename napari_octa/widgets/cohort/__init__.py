"""The Cohort dock, and its panels for classifiers."""
