"""Classification, verification and calibration metrics. Every function takes arrays only."""
