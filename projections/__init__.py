"""Read models: folds of the log that can all be dropped and rebuilt."""
