//! Internal to fastreport: tasks and address spaces over time.
