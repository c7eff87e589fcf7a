//! Rewrites a checked tree so that running it counts its cost, which the interpreter does not.
//!
//! Wherever work depends on the size of a value, the value passes through a call that [charges](Charge) for it. All
//! other work is fixed by the expression's text, and is charged for each iteration of the macros around it.

use std::mem::take;
use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::operators::{
    CONDITIONAL, EQUALS, IN, INDEX, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_EQUALS, NOT_STRICTLY_FALSE, OPT_INDEX,
    OPT_SELECT,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

use crate::analysis::{VARIABLES, dotted_name, qualified_function};
use crate::charge::{Charge, Product, operand_name};
use crate::cost::{MAP_STEPS, weight};
use crate::pattern::Pattern;
use crate::reading::Reading;

/// The metering function. Its last argument is the position of its [`Charge`]. No CEL source can spell its name.
pub(crate) const METER: &str = "@meter";

/// The variable in which a macro builds its result.
const ACCUMULATOR: &str = "@result";

/// A rewritten tree, and the tables that it refers to.
pub(crate) struct Metered {
    pub tree: IdedExpr,
    pub charges: Arc<[Charge]>,
    pub readings: Vec<Reading>,
}

impl Metered {
    pub fn of(mut tree: IdedExpr) -> Self {
        let mut rewriter = Rewriter::default();
        rewriter.rewrite(&mut tree);
        Self { tree, charges: rewriter.charges.into(), readings: rewriter.readings }
    }
}

#[derive(Default)]
struct Rewriter {
    charges: Vec<Charge>,
    readings: Vec<Reading>,
    /// The variables that enclosing macros have introduced.
    locals: Vec<String>,
    /// The fixed cost of what has been rewritten so far.
    steps: usize,
}

impl Rewriter {
    fn rewrite(&mut self, node: &mut IdedExpr) {
        self.steps += 1;
        if self.rewrite_fact(node) {
            return;
        }
        match &mut node.expr {
            Expr::Literal(literal) => self.steps += weight(&*literal.to_val()) - 1,
            Expr::Select(select) => self.operand(&mut select.operand, Charge::Selected),
            Expr::List(list) => list.elements.iter_mut().for_each(|element| self.operand(element, Charge::Whole(1))),
            Expr::Map(map) => {
                self.steps += MAP_STEPS;
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.operand(&mut entry.key, Charge::Whole(1));
                        self.operand(&mut entry.value, Charge::Whole(1));
                    }
                }
            }
            Expr::Comprehension(fold) => self.comprehension(fold),
            Expr::Call(call) => {
                if let Some(charge) = self.call(call) {
                    let operands = take(&mut call.target).map(|target| *target).into_iter().chain(take(&mut call.args));
                    *node = self.meter_call(charge, operands.collect());
                } else if [OPT_INDEX, OPT_SELECT].contains(&call.func_name.as_str()) {
                    // Their result is a copy.
                    *node = self.meter_call(Charge::Whole(1), vec![take(node)]);
                }
            }
            Expr::Ident(_) | Expr::Struct(_) | Expr::Unspecified => {}
        }
    }

    /// If the node is a dotted name of a fact, gives it a variable of its own, which holds only what it reads.
    fn rewrite_fact(&mut self, mut node: &mut IdedExpr) -> bool {
        let is_fact = |path: &Vec<&str>| VARIABLES.contains(&path[0]) && !self.locals.iter().any(|it| it == path[0]);
        let Some(path) = dotted_name(node).filter(is_fact) else { return false };
        let reading = Reading::new(&path, matches!(&node.expr, Expr::Select(select) if select.test));
        self.steps += 2 * (path.len() - 1);
        loop {
            match &mut node.expr {
                Expr::Select(select) => node = &mut select.operand,
                root => break *root = Expr::Ident(reading.variable().to_owned()),
            }
        }
        if !self.readings.contains(&reading) {
            self.readings.push(reading);
        }
        true
    }

    fn comprehension(&mut self, fold: &mut ComprehensionExpr) {
        self.rewrite(&mut fold.iter_range);
        self.operand(&mut fold.accu_init, Charge::Whole(1));
        let (enclosing, before) = (self.locals.len(), self.steps);
        self.locals.extend([&fold.accu_var, &fold.iter_var].into_iter().chain(&fold.iter_var2).cloned());
        self.rewrite(&mut fold.loop_cond);
        self.rewrite(&mut fold.loop_step);
        let iteration = std::mem::replace(&mut self.steps, before) - before;
        self.operand(&mut fold.result, Charge::Whole(1));
        self.locals.truncate(enclosing);
        fold.iter_range = self.meter_call(Charge::Range(iteration), vec![take(&mut fold.iter_range)]);
    }

    /// Rewrites the operands. Returns a charge if that must make the call itself, to see all of them first.
    fn call(&mut self, call: &mut CallExpr) -> Option<Charge> {
        let has_namespace = qualified_function(call).is_some();
        let CallExpr { func_name, target, args } = call;
        let (name, is_method) = (func_name.as_str(), target.is_some());
        let mut operands: Vec<_> = target.as_deref_mut().filter(|_| !has_namespace).into_iter().chain(args).collect();
        let whole_call = match (name, Product::named(name), operands.as_slice()) {
            ("matches", _, [_, pattern]) => Some(Charge::Matches(literal_pattern(pattern))),
            (_, Some(function), _) if is_method => {
                Some(Charge::Product { function, call: method_call(name, operands.len()) })
            }
            _ => None,
        };
        let is_fixed = match name {
            CONDITIONAL | LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE | OPT_SELECT => true,
            EQUALS | NOT_EQUALS => operands.iter().any(|operand| matches!(operand.expr, Expr::Literal(_))),
            // The interpreter appends in place only while `@result + [element]` keeps its shape.
            _ => whole_call.is_some() || operands.first().is_some_and(|operand| is_accumulator(operand)),
        };
        for (position, operand) in operands.iter_mut().enumerate() {
            if is_fixed {
                self.rewrite(operand);
            } else {
                self.operand(operand, operand_charge(name, position));
            }
        }
        whole_call
    }

    fn operand(&mut self, node: &mut IdedExpr, charge: Charge) {
        self.rewrite(node);
        let is_fixed = match &node.expr {
            Expr::Literal(LiteralValue::Double(_)) => !matches!(charge, Charge::Key),
            Expr::Literal(_) => !matches!(charge, Charge::Whole(2..)),
            _ => is_accumulator(node),
        };
        if !is_fixed {
            *node = self.meter_call(charge, vec![take(node)]);
        }
    }

    fn meter_call(&mut self, charge: Charge, mut args: Vec<IdedExpr>) -> IdedExpr {
        self.steps += 1;
        args.push(node(Expr::Literal(LiteralValue::UInt((self.charges.len() as u64).into()))));
        self.charges.push(charge);
        node(Expr::Call(CallExpr { func_name: METER.to_owned(), target: None, args }))
    }
}

fn operand_charge(function: &str, position: usize) -> Charge {
    match (function, position) {
        (INDEX | OPT_INDEX, 0) => Charge::Selected,
        (INDEX | OPT_INDEX, _) => Charge::Key,
        (IN, 1) => Charge::Searched,
        ("size", _) => Charge::Size,
        // These go one character at a time.
        ("charAt" | "quote" | "reverse" | "substring" | "trim", 0) => Charge::Whole(4),
        ("duration" | "format", _) => Charge::Whole(32),
        _ => Charge::Whole(1),
    }
}

fn literal_pattern(node: &IdedExpr) -> Option<Arc<Pattern>> {
    let Expr::Literal(LiteralValue::String(source)) = &node.expr else { return None };
    Pattern::of_literal(source).map(Arc::new)
}

fn method_call(name: &str, operands: usize) -> IdedExpr {
    let mut variables = (0..operands).map(|position| node(Expr::Ident(operand_name(position))));
    let target = variables.next().map(Box::new);
    node(Expr::Call(CallExpr { func_name: name.to_owned(), target, args: variables.collect() }))
}

fn is_accumulator(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == ACCUMULATOR)
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
