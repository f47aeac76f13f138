"""`lethe-ray continue`: an exported continual learner goes on with new tasks."""
