export { POST, PUT, PATCH, DELETE } from "../../shop.mjs";
