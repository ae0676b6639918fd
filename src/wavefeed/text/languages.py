"""Language tags as corpora write them, reduced to the codes that models know."""

import re

# For each language of Whisper: its code, and then its other codes in ISO 639, including its main variety's.
_CODES = """
af afr; am amh; ar ara arb; as asm; az aze azj; ba bak; be bel; bg bul; bn ben; bo bod tib; br bre; bs bos; ca cat;
cs ces cze; cy cym wel; da dan; de deu ger; el ell gre; en eng; es spa; et est ekk; eu eus baq; fa fas per pes; fi fin;
fo fao; fr fra fre; gl glg; gu guj; ha hau; he heb iw; hi hin; hr hrv; ht hat; hu hun; hy hye arm; id ind in;
is isl ice; it ita; ja jpn jp; jw jav jv; ka kat geo; kk kaz; km khm; kn kan; ko kor; la lat; lb ltz; ln lin; lo lao;
lt lit; lv lav lvs; mg mlg plt; mi mri mao; mk mkd mac; ml mal; mn mon khk; mr mar; ms msa may zsm zlm; mt mlt;
my mya bur; ne nep npi; nl nld dut; nn nno; no nor nob nb; oc oci; pa pan; pl pol; ps pus pbt; pt por; ro ron rum;
ru rus; sa san; sd snd; si sin; sk slk slo; sl slv; sn sna; so som; sq sqi alb als; sr srp; su sun; sv swe; sw swa swh;
ta tam; te tel; tg tgk; th tha; tk tuk; tl tgl fil; tr tur; tt tat; uk ukr; ur urd; uz uzb uzn; vi vie; yi yid ydd;
yo yor; zh zho chi cmn
"""
_SHORT_CODES = {other: codes[0] for codes in map(str.split, _CODES.split(";")) for other in codes[1:]}


def language_code(tag: str) -> str:
    """Return the lower-case short code for a tag such as en-US, cmn_hans_cn or deu. An unknown code is kept."""
    first, *others = re.split(r"[-_]", tag.lower())
    if first == "zh" and "yue" in others:
        return "yue"
    return _SHORT_CODES.get(first, first)
