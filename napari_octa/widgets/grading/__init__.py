"""The Grading dock with its dialogs, and the window in which a pack is graded."""
