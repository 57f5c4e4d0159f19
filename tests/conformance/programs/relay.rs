//! Generics, traits and nested inlining with no standard library, which rustc ships only for its own architecture.
#![feature(no_core, lang_items)]
#![allow(internal_features)]
#![no_core]

#[lang = "pointee_sized"]
pub trait PointeeSized {}
#[lang = "meta_sized"]
pub trait MetaSized: PointeeSized {}
#[lang = "sized"]
pub trait Sized: MetaSized {}
#[lang = "copy"]
pub trait Copy {}
impl Copy for u64 {}

extern "C" {
    fn send(one: u64, other: u64) -> u64;
}

pub trait Step {
    fn apply(value: u64) -> u64;
}

pub struct Once;
pub struct Twice<S>(S);
pub struct Apart<S>(S);

impl Step for Once {
    #[inline(always)]
    fn apply(value: u64) -> u64 {
        unsafe { send(value, 1) }
    }
}

impl<S: Step> Step for Twice<S> {
    #[inline(always)]
    fn apply(value: u64) -> u64 {
        let first = S::apply(value);
        S::apply(first)
    }
}

impl<S: Step> Step for Apart<S> {
    #[inline(never)]
    fn apply(value: u64) -> u64 {
        let result = S::apply(value);
        unsafe { send(result, value) }
    }
}

type Eight<S> = Twice<Twice<Twice<S>>>;

#[no_mangle]
pub fn relay(value: u64) -> u64 {
    let value = Apart::<Eight<Eight<Twice<Twice<Once>>>>>::apply(value);
    Eight::<Eight<Apart<Eight<Eight<Once>>>>>::apply(value)
}
