"""What a covariate's name says that it is."""

from forecast_assets.intake.layouts.names import noun_of, words_of

_PRICE_NOUNS = {
    *("price", "prices", "unitprice", "msrp", "rrp", "asp", "aur"),
    *("preis", "verkaufspreis", "einzelpreis", "stückpreis", "nettopreis"),
    *("prix", "precio", "prezzo", "preço", "prijs", "pris", "cena", "fiyat"),
}
PRICES = _PRICE_NOUNS | {"cost"}
LEVELS = PRICES | {"temp", "temperature", "rate", "index", "cpi"}
OFFERS = {"promo", "promotion", "promotional", "discount", "deal", "offer", "markdown", "special", "sale"}
OPEN = {"open", "opened", "opening", "geöffnet"}
FAR = 10  # times beyond the history's range, from where a number is a slip
RARE = 0.1  # the most of a history that can be slips


def is_price(name: str) -> bool:
    """Whether it is one that an item always has, as a promo price or a price cut is not."""
    return noun_of(name) in _PRICE_NOUNS and not words_of(name) & (OFFERS - {"sale"})


def is_discount(name: str) -> bool:
    return bool(words_of(name) & {"discount", "rebate", "rabatt"}) and not words_of(name) & PRICES
