"""Train any graph by darknet's rules. A learner runs the layers; all else is here."""
