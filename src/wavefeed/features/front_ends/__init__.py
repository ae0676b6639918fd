"""The features of other toolkits and models, each on the kernel."""
