"""The deletion scenario: a user's trained model forgets listed files, with no Retrain to compare with."""
