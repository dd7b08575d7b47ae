"""The building of environments, and one interface to Gymnasium's and PettingZoo's."""
