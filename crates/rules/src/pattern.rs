//! `matches`, at a counted cost. The syntax and the answers are those of the `regex` crate.
//!
//! A search is cheap for each byte until the automaton needs a state that it has not built yet, and a text can be
//! chosen to need one at every byte. So the automaton is stepped here, where each new state can be charged.

use std::sync::Arc;

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{NFA, WhichCaptures};
use regex_automata::util::syntax;
use regex_syntax::hir::{Hir, HirKind};

use crate::cost::Meter;

/// The `regex` crate's own limit.
const MAX_AUTOMATON_BYTES: usize = 10 << 20;
const AUTOMATON_BYTES_PER_STEP: usize = 4;
const TEXT_BYTES_PER_STEP: usize = 16;
const NEW_STATE_STEPS: usize = 32;

/// A compiled regular expression.
pub(crate) struct Pattern {
    automaton: DFA,
    /// How many places in the pattern a search can be at, at one time.
    width: usize,
}

/// A pattern with the states that one evaluation has built. No other shares them, so its cost is the same every time.
pub(crate) struct Matcher {
    pattern: Arc<Pattern>,
    states: Cache,
}

impl Pattern {
    /// Compiles a pattern that the operator wrote. `None` if it is not valid.
    pub fn of_literal(source: &str) -> Option<Self> {
        let tree = syntax::parse(source).ok()?;
        Self::new(compile(&tree, MAX_AUTOMATON_BYTES)?, width(&tree))
    }

    /// Compiles a pattern that the call may have chosen, and charges for that. `None` if it is not valid.
    pub fn of_value(source: &str, meter: &Meter) -> Option<Self> {
        meter.charge(parsing_steps(source));
        let tree = syntax::parse(source).ok()?;
        let width = width(&tree);
        meter.charge(width);
        let Some(nfa) = compile(&tree, meter.left() * AUTOMATON_BYTES_PER_STEP) else { meter.exhaust() };
        meter.charge(nfa.memory_usage() / AUTOMATON_BYTES_PER_STEP);
        Self::new(nfa, width)
    }

    fn new(nfa: NFA, width: usize) -> Option<Self> {
        let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
        Some(Self { automaton: DFA::builder().configure(config).build_from_nfa(nfa).ok()?, width })
    }

    /// The steps that it takes to allocate a search's memory.
    fn setup_steps(&self) -> usize {
        self.width + self.automaton.get_nfa().states().len() / 16
    }
}

impl Matcher {
    pub fn new(pattern: Arc<Pattern>, meter: &Meter) -> Self {
        meter.charge(pattern.setup_steps());
        Self { states: pattern.automaton.create_cache(), pattern }
    }

    pub fn is_match(&mut self, text: &str, meter: &Meter) -> Option<bool> {
        meter.charge(text.len() / TEXT_BYTES_PER_STEP);
        self.search_by_states(text, meter).or_else(|| self.search_by_threads(text, meter))
    }

    /// `None` if the automaton cannot tell, as for `\b` in a text that is not ASCII.
    fn search_by_states(&mut self, text: &str, meter: &Meter) -> Option<bool> {
        let (Pattern { automaton, width }, states) = (&*self.pattern, &mut self.states);
        let mut state = automaton.start_state_forward(states, &Input::new(text)).ok()?;
        for (at, byte) in text.bytes().enumerate() {
            if state.is_tagged() {
                return state.is_dead().then_some(false);
            }
            let mut next = automaton.next_state_untagged(states, state, byte);
            if next.is_unknown() {
                meter.charge(NEW_STATE_STEPS + width);
                next = automaton.next_state(states, state, byte).ok()?;
            }
            // A match shows one byte after its end. An empty one inside a character does not count.
            if next.is_match() {
                return text.is_char_boundary(at).then_some(true);
            }
            state = next;
        }
        if state.is_quit() { None } else { Some(automaton.next_eoi_state(states, state).ok()?.is_match()) }
    }

    /// Follows every place in the pattern at every byte, and is charged for the worst case.
    fn search_by_threads(&self, text: &str, meter: &Meter) -> Option<bool> {
        meter.charge(self.pattern.setup_steps() + text.len().saturating_mul(self.pattern.width) / 8);
        let machine = PikeVM::new_from_nfa(self.pattern.automaton.get_nfa().clone()).ok()?;
        Some(machine.is_match(&mut machine.create_cache(), text))
    }
}

fn compile(tree: &Hir, max_bytes: usize) -> Option<NFA> {
    let config = NFA::config().which_captures(WhichCaptures::Implicit).nfa_size_limit(Some(max_bytes));
    NFA::compiler().configure(config).build_from_hir(tree).ok()
}

fn width(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => width(&group.sub),
        HirKind::Repetition(repeat) => {
            let copies = repeat.max.unwrap_or(repeat.min).max(1);
            width(&repeat.sub).saturating_add(1).saturating_mul(copies as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => parts.iter().map(width).fold(1, usize::saturating_add),
    }
}

/// An upper estimate, since the parser cannot be stopped. An escape may name a Unicode table, and under the flag `i` a
/// class is folded one character at a time, of which it may have a million.
fn parsing_steps(source: &str) -> usize {
    let count = |marks: &[&str]| marks.iter().map(|mark| source.matches(mark).count()).sum::<usize>();
    let sets_flag = |after: &str| after.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
    let ignores_case = source.split('?').skip(1).any(sets_flag);
    let folded = if ignores_case { count(&["[", "\\p", "\\P", "&&", "--", "~~"]) } else { 0 };
    500 + 8 * source.len() + 400 * count(&["\\"]) + 100_000 * folded
}
