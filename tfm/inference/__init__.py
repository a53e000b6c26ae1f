"""Running a loaded model: its inputs, its network, its batches and its answers. It knows no task and no loss."""
