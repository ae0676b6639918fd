"""The features of other toolkits and models. All of them run on the spectrum kernel."""
