"""Operations on whole columns: adding, joining, filtering, sorting, splitting and combining."""
