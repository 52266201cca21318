//! An integer program as plain data, whatever solves it.

/// Pairs of a variable and its coefficient. No variable comes twice.
pub type LinearSum = Vec<(usize, f64)>;

/// Asks for the least value of `objective`.
#[derive(Default)]
pub struct Program {
    pub variables: Vec<Variable>,
    pub rows: Vec<Row>,
    pub objective: LinearSum,
}

/// A number from zero to `most`.
pub struct Variable {
    pub most: f64,
    pub is_integer: bool,
}

/// The terms add up to `limit`, or to less unless it `is_equation`.
pub struct Row {
    pub terms: LinearSum,
    pub limit: f64,
    pub is_equation: bool,
}

impl Program {
    pub fn integer(&mut self, most: f64) -> usize {
        self.variables.push(Variable { most, is_integer: true });
        self.variables.len() - 1
    }

    pub fn real(&mut self, most: f64) -> usize {
        self.variables.push(Variable { most, is_integer: false });
        self.variables.len() - 1
    }

    /// Leaves out a row that the variables' own ranges imply.
    pub fn at_most(&mut self, terms: LinearSum, limit: f64) {
        if self.reach(&terms) > limit {
            self.rows.push(Row { terms, limit, is_equation: false });
        }
    }

    pub fn at_least(&mut self, terms: LinearSum, limit: f64) {
        self.at_most(terms.into_iter().map(|(variable, factor)| (variable, -factor)).collect(), -limit);
    }

    pub fn exactly(&mut self, terms: LinearSum, limit: f64) {
        self.rows.push(Row { terms, limit, is_equation: true });
    }

    /// The most that the terms can add up to.
    pub fn reach(&self, terms: &LinearSum) -> f64 {
        terms.iter().map(|&(variable, factor)| factor.max(0.0) * self.variables[variable].most).sum()
    }
}

pub fn sum(variables: impl IntoIterator<Item = usize>) -> LinearSum {
    variables.into_iter().map(|variable| (variable, 1.0)).collect()
}
