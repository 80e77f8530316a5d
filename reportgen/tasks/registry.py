"""Every task, by the name that ingestion gives it."""

from reportgen.tasks.binary import BINARY_TASK
from reportgen.tasks.multiclass import MULTICLASS_TASK

TASKS = {task.name: task for task in (BINARY_TASK, MULTICLASS_TASK)}
