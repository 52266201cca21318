//! Messages of each generation, to and from the model.
