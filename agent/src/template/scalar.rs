//! What a stack makes of an unquoted YAML scalar. It reads YAML 1.1, and passes the result on as a string.

/// `None` is null.
pub fn unquoted(raw: &str) -> Option<String> {
    Some(match raw {
        "" | "~" | "null" | "Null" | "NULL" => return None,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => "true".to_owned(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            "false".to_owned()
        }
        _ => number(raw).unwrap_or_else(|| raw.to_owned()),
    })
}

/// The decimal form of a number in any of YAML 1.1's notations.
pub fn number(raw: &str) -> Option<String> {
    let unsigned = raw.strip_prefix(['-', '+']).unwrap_or(raw);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let magnitude = if digits.contains('.') {
        format!("{:?}", float(&digits)?)
    } else {
        integer(&digits)?.to_string()
    };
    Some(if raw.starts_with('-') && magnitude != "0" { format!("-{magnitude}") } else { magnitude })
}

fn integer(digits: &str) -> Option<u128> {
    let in_radix = |digits: &str, radix| {
        u128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
    };
    if let Some(hex) = digits.strip_prefix("0x") {
        return in_radix(hex, 16);
    }
    if let Some(binary) = digits.strip_prefix("0b") {
        return in_radix(binary, 2);
    }
    if digits.starts_with('0') {
        return in_radix(digits, 8);
    }
    // `22:22` is in base 60.
    let mut places = digits.split(':');
    let first = in_radix(places.next()?, 10)?;
    places.try_fold(first, |sum, place| {
        let value = in_radix(place, 10).filter(|&value| value < 60 && place.len() <= 2)?;
        sum.checked_mul(60)?.checked_add(value)
    })
}

fn float(digits: &str) -> Option<f64> {
    let exponent = digits.split_once(['e', 'E']).map(|(_, exponent)| exponent);
    if exponent.is_some_and(|exponent| !exponent.starts_with(['+', '-'])) {
        return None;
    }
    digits.parse().ok().filter(|value: &f64| value.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_1_1_notations() {
        let changed = [
            ("000644", "420"),
            ("0400", "256"),
            ("0x1F", "31"),
            ("0b11", "3"),
            ("1_000", "1000"),
            ("22:22", "1342"),
            ("+5", "5"),
            ("-010", "-8"),
            ("1.10", "1.1"),
            ("2.", "2.0"),
            ("Yes", "true"),
            ("OFF", "false"),
        ];
        for (raw, delivered) in changed {
            assert_eq!(unquoted(raw).as_deref(), Some(delivered));
        }
        for raw in [
            "644",
            "0",
            "089",
            "1.2.3",
            "2010-09-09",
            "80:80",
            "1e3",
            "y",
            "yEs",
            ".",
            "-",
            "0x",
            "10.0.0.0/8",
        ] {
            assert_eq!(unquoted(raw).as_deref(), Some(raw));
        }
        assert_eq!(unquoted("~"), None);
    }
}
